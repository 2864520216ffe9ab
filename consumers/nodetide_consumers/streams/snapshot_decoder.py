"""Decodes only those jobs of a snapshot that have changed since the last one."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

from msgspec import DecodeError, Raw, json

from nodetide_consumers.model.narrow import retyped
from nodetide_consumers.model.others import OtherJob, SharedSnapshot
from nodetide_schemas.codec import MessageDecoder
from nodetide_schemas.scheduler import Allocation, Job, SnapshotPart

# The one value of a running job that changes at every poll. A quote inside a string is escaped, so it never matches.
_TIME_USED = re.compile(rb'"time_used":(\d{1,12}(?:\.\d+)?)[,}]')
_PartWithRawJobs = retyped(SnapshotPart, content=retyped(SharedSnapshot, jobs=list[Raw]))
_MOST_POLLERS = 4
_REMEMBERED = 200_000
_TextT = TypeVar("_TextT", bound=str | None)

_decode_job = json.Decoder(Job).decode
_decode_other_job = json.Decoder(OtherJob).decode


class SnapshotDecoder:
    """Knows each job by a hash of its text. Snapshots then share most of their records, and so their memory too.

    A shared record's `time_used` is always that of the latest snapshot.
    With `is_own`, the jobs of users for whom that is False become the snapshot's `others`.
    """

    def __init__(self, cluster: str, is_own: Callable[[str], bool] | None = None) -> None:
        self._decode_part = MessageDecoder(_PartWithRawJobs, cluster).decode
        self._decode_whole = MessageDecoder(SnapshotPart, cluster).decode
        self._is_own = is_own
        self._current: dict[int, Job] = {}
        self._previous: dict[int, Job] = {}
        self._numbers: dict[str, int] = {}
        """The snapshot of each poller that is in `_current`."""

    def decode(self, value: bytes | None) -> SnapshotPart:
        part = self._decode_part(value)
        if self._numbers.setdefault(part.poller, part.snapshot) != part.snapshot or len(self._numbers) > _MOST_POLLERS:
            self._previous, self._current, self._numbers = self._current, {}, {part.poller: part.snapshot}
        content = cast(SharedSnapshot, part.content)
        try:
            content.jobs, content.others = self._decode_jobs(cast(list[Raw], content.jobs))
        except (DecodeError, UnicodeDecodeError):
            self._decode_whole(value)  # which raises an error that says where in the message the bad value is
            raise
        return part

    def _decode_jobs(self, texts: list[Raw]) -> tuple[list[Job], list[Job]]:
        own: list[Job] = []
        others: list[Job] = []
        current, previous, find_time = self._current, self._previous, _TIME_USED.search
        for text in map(bytes, texts):
            time_used = find_time(text)
            key = hash(text[: time_used.start(1)] + text[time_used.end(1) :] if time_used else text)
            known = previous.pop(key, None)
            job = current[key] = known or current.get(key) or self._decode_new(text)
            if type(job) is not Job:
                others.append(job)
                continue
            if time_used and job.time_used is not None:
                job.time_used = float(time_used[1])
            own.append(job)
        return own, others

    def _decode_new(self, text: bytes) -> Job:
        if self._is_own is not None:
            job = _decode_other_job(text)
            if job.user is not None and not self._is_own(job.user):
                if len(job.allocations) == 1 and not job.allocations[0].gpus:
                    job.allocations = _somewhere_on(job.allocations[0].node)
                return _with_shared_names(job)
        job = _with_shared_names(_decode_job(text))
        job.account, job.qos, job.reason, job.name = map(_shared, (job.account, job.qos, job.reason, job.name))
        job.queues = list(map(_shared, job.queues))
        return job


def _with_shared_names(job: Job) -> Job:
    job.user, job.state = _shared(job.user), _shared(job.state)
    for held in job.allocations:
        held.node = _shared(held.node)
    return job


@lru_cache(maxsize=_REMEMBERED)
def _somewhere_on(node: str) -> list[Allocation]:
    """Of another replica's job, only its node and its GPUs matter. So those without GPUs can share one record."""
    return [Allocation(node=node)]


@lru_cache(maxsize=_REMEMBERED)
def _shared(text: _TextT) -> _TextT:
    """Return one copy of equal texts, which stays in the CPU's cache. `sys.intern` might never free it."""
    return text
