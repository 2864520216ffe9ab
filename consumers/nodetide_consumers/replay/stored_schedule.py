"""Stored runs and node states as the snapshots that a poller would have sent."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from nodetide_consumers.replay.playback import PastMessage
from nodetide_schemas.scheduler import Job, Node, Snapshot

T = TypeVar("T")

POLL_MS = 30_000
# Slurm lists a job for this long after its end.
LISTED_AFTER_END_MS = 300_000


class Lasting(NamedTuple, Generic[T]):
    since: int
    until: int | None
    value: T


class _Current(Generic[T]):
    """What lasts at a time that only moves forward. It takes its items in the order of their starts."""

    def __init__(self, items: Iterator[Lasting[T]]) -> None:
        self._items, self._next = items, next(items, None)
        self._started: list[Lasting[T]] = []

    def at(self, now: int) -> list[T]:
        while self._next is not None and self._next.since <= now:
            self._started.append(self._next)
            self._next = next(self._items, None)
        self._started = [item for item in self._started if item.until is None or item.until > now]
        return [item.value for item in self._started]


class StoredSchedule:
    def __init__(
        self, scheduler: str, runs: Iterator[Job], nodes: Iterator[Lasting[Node]], gaps: Iterator[Lasting[None]]
    ) -> None:
        self._scheduler = scheduler
        self._runs = _Current(map(_as_listed, runs))
        self._nodes, self._gaps = _Current(nodes), _Current(gaps)

    def among(self, samples: Iterator[PastMessage]) -> Iterator[PastMessage]:
        """Yield the samples with a snapshot at each poll between them, except while the poller was down."""
        poll = 0
        for sample, taken in samples:
            for now in range(poll or taken, taken + 1, POLL_MS):
                poll = now + POLL_MS
                if not self._gaps.at(now):
                    yield self._snapshot(now), now
            yield sample, taken

    def _snapshot(self, now: int) -> Snapshot:
        jobs = [
            ended if ended.end is not None and ended.end <= now else running for running, ended in self._runs.at(now)
        ]
        return Snapshot(
            scheduler=self._scheduler, ts=now, interval=POLL_MS / 1000, nodes=self._nodes.at(now), jobs=jobs
        )


def _as_listed(job: Job) -> Lasting[tuple[Job, Job]]:
    """Return a run as it was while it ran, and as it ended."""
    # The store says for how long a job was suspended but not when, and rules must not take that time for a stall.
    state = "suspended" if job.time_suspended else "running"
    running = replace(job, state=state, end=None, failed_step_state=None, mem_peak=None)
    return Lasting(job.start or 0, job.end and job.end + LISTED_AFTER_END_MS, (running, job))
