"""A snapshot's jobs, counted in lots. Each job is visited once, and all that follows works on the far fewer lots."""

from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct

from nodetide_schemas.scheduler import Job
from nodetide_schemas.state import WAIT_BOUNDS


class Lot(Struct, gc=False):
    """The jobs that have the first five fields in common. Each task of an array is one."""

    user: str | None
    account: str | None
    state: str
    reason: str | None
    queues: tuple[str, ...]
    waits: list[int]
    """How long they have waited, or did until they started, as the counts of a histogram."""
    waited_s: float = 0.0
    jobs: int = 0
    cpus: int = 0
    gpus: int = 0


def count_lots(jobs: Iterable[Job], polled: int) -> list[Lot]:
    lots: dict[object, Lot] = {}
    for job in jobs:
        key = job.user, job.account, job.state, job.reason, tuple(job.queues)
        if (lot := lots.get(key)) is None:
            lot = lots[key] = Lot(*key, [0] * (len(WAIT_BOUNDS) + 1))
        count = job.count
        lot.jobs += count
        lot.cpus += count * (job.cpus or 0)
        lot.gpus += count * (job.gpus or 0)
        until = polled if job.state == "pending" else job.start
        if until is not None and job.submit is not None:
            waited = (until - job.submit) / 1000 if until > job.submit else 0.0
            lot.waits[bisect_left(WAIT_BOUNDS, waited)] += count
            lot.waited_s += waited * count
    return list(lots.values())
