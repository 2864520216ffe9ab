"""How long a job that has been seen suspended has been so, where its scheduler's list of jobs does not say."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide_schemas.scheduler import ACTIVE_STATES, Job

# The scheduler's and the poller's times are each cut to whole seconds.
_ROUNDING_S = 2


class _Suspended(NamedTuple):
    seconds: float
    seen: int | None
    """When it was last listed, if it was suspended then."""


class Suspensions:
    """With `time_used_is_current`, the rest of a job's time since its start is exactly its suspensions.

    Otherwise they are counted from poll to poll, from the poller's own start.
    """

    def __init__(self, time_used_is_current: bool) -> None:
        self._time_used_is_current = time_used_is_current
        self._known: dict[tuple[str, int], _Suspended] = {}

    def add_to(self, jobs: Iterable[Job], asked_at: int) -> None:
        """`asked_at` is just before the scheduler was asked, so that a slow answer never passes for a suspension."""
        before, self._known = self._known, {}
        for job in jobs:
            if not job.start or job.time_suspended is not None or job.state not in ACTIVE_STATES:
                continue
            known = before.get((job.id, job.start)) if before else None
            if known is None and job.state != "suspended":
                continue
            seconds, seen = known or (0.0, None)
            if not self._time_used_is_current:
                seconds += (asked_at - seen) / 1000 if seen else 0
            elif job.state != "completing" and job.time_used is not None:
                unused = (asked_at - job.start) // 1000 - job.time_used
                seconds = unused if unused > seconds + _ROUNDING_S else seconds
            self._known[job.id, job.start] = _Suspended(seconds, asked_at if job.state == "suspended" else None)
            job.time_suspended = seconds or None


def earliest_possible_end(job: Job) -> int | None:
    """Slurm dates the end of a job that is cancelled while suspended at the suspension, however long ago that was."""
    if job.state != "suspended" or not job.start:
        return None
    return job.start + int((job.time_used or 0) * 1000)
