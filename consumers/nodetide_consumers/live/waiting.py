"""Pending jobs and wait times by user, account and queue. They follow from a snapshot alone."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, field

from nodetide_schemas.scheduler import ACTIVE_STATES, Job
from nodetide_schemas.state import WAIT_BOUNDS, Waits

GROUP_KINDS = ("cluster", "user", "account", "queue")
WHOLE_CLUSTER = ""
_LONGEST_REASON = 64

Owners = tuple[str | None, str | None, tuple[str, ...]]
"""The user, account and queues that some jobs have in common."""


def _no_waits() -> Waits:
    return Waits(counts=[0] * (len(WAIT_BOUNDS) + 1), total_s=0.0)


class Waiting(Struct):
    jobs: int = 0
    cpus: int = 0
    gpus: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    pending_waits: Waits = field(default_factory=_no_waits)
    running_waits: Waits = field(default_factory=_no_waits)


def groups_of(owners: Owners) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each group that such jobs count in. A job may wait in several queues."""
    user, account, queues = owners
    yield "cluster", WHOLE_CLUSTER
    if user is not None:
        yield "user", user
    if account is not None:
        yield "account", account
    for queue in dict.fromkeys(queues):
        yield "queue", queue


def waiting_by_group(jobs: Iterable[Job], polled: int) -> dict[str, dict[str, Waiting]]:
    # Jobs are visited once. Only the far fewer distinct owners are then added to each of their groups.
    by_owners: dict[Owners, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.state == "pending" or job.state in ACTIVE_STATES:
            by_owners[job.user, job.account, tuple(job.queues)].append(job)
    groups: dict[str, dict[str, Waiting]] = {kind: {} for kind in GROUP_KINDS}
    for owners, their_jobs in by_owners.items():
        waiting = _tally(their_jobs, polled)
        for kind, name in groups_of(owners):
            _merge(groups[kind].get(name) or groups[kind].setdefault(name, Waiting()), waiting)
    return groups


def _tally(jobs: Sequence[Job], polled: int) -> Waiting:
    waiting = Waiting()
    for job in jobs:
        if job.state == "pending":
            waiting.jobs += job.count
            waiting.cpus += job.count * (job.cpus or 0)
            waiting.gpus += job.count * (job.gpus or 0)
            # What follows a comma is detail, such as a list of nodes, and would make a series of each job.
            waiting.reasons[(job.reason or "None").partition(",")[0][:_LONGEST_REASON]] += job.count
            waits, until = waiting.pending_waits, polled
        elif job.start is not None:
            waits, until = waiting.running_waits, job.start
        else:
            continue
        if job.submit is not None:
            waited = max(0, until - job.submit) / 1000
            waits.counts[bisect_left(WAIT_BOUNDS, waited)] += job.count
            waits.total_s += waited * job.count
    return waiting


def _merge(into: Waiting, more: Waiting) -> None:
    into.jobs += more.jobs
    into.cpus += more.cpus
    into.gpus += more.gpus
    into.reasons.update(more.reasons)
    for waits, more_waits in ((into.pending_waits, more.pending_waits), (into.running_waits, more.running_waits)):
        waits.counts = [a + b for a, b in zip(waits.counts, more_waits.counts, strict=True)]
        waits.total_s += more_waits.total_s
