"""Cutting a snapshot into messages, and joining them again."""

import logging
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES, MAX_SNAPSHOT_PARTS
from nodetide_schemas.scheduler import Job, Snapshot, SnapshotPart

log = logging.getLogger(__name__)

_LISTS = ("nodes", "queues", "jobs", "shares")
_SLICE_BYTES = MAX_MESSAGE_BYTES * 8 // 10
_RECORDS_PER_TRY = 2000
_MAX_UNFINISHED_SNAPSHOTS = 8


def split_snapshot(snapshot: Snapshot, cluster: str, poller: str, number: int, age: float = 0.0) -> list[SnapshotPart]:
    """Return parts that each fit in one message."""
    head = replace(snapshot, nodes=[], queues=[], jobs=[], shares=[])
    if sum(len(getattr(snapshot, name)) for name in _LISTS) <= _RECORDS_PER_TRY and _fits(snapshot):
        slices = [snapshot]
    else:
        slices = [
            replace(head, **{name: records})
            for name in _LISTS
            for start in range(0, len(getattr(snapshot, name)), _RECORDS_PER_TRY)
            for records in _fitting_slices(getattr(snapshot, name)[start : start + _RECORDS_PER_TRY])
        ]
    return [
        SnapshotPart(
            v=1, cluster=cluster, poller=poller, snapshot=number, part=part, parts=len(slices), age=age, content=content
        )
        for part, content in enumerate(slices)
    ]


def _fits(value: object) -> bool:
    return len(encode(value)) <= _SLICE_BYTES


def _fitting_slices(records: list[Any]) -> Iterator[list[Any]]:
    if _fits(records):
        yield records
    elif len(records) > 1:
        yield from _fitting_slices(records[: len(records) // 2])
        yield from _fitting_slices(records[len(records) // 2 :])
    elif isinstance(job := records[0], Job) and job.allocations:
        # A job on over 10,000 nodes keeps its totals and `node_list`, which say nearly the same.
        yield [replace(job, allocations=[])]
    else:
        yield records


def too_many_parts(part: SnapshotPart) -> str:
    return f"its snapshot has {part.parts:,} parts, and at most {MAX_SNAPSHOT_PARTS:,} are read"


class SnapshotAssembler:
    """Joins parts, which may repeat or interleave with those of other pollers, into whole snapshots."""

    def __init__(self) -> None:
        self._unfinished: dict[str, dict[int, SnapshotPart]] = {}
        self._has_warned = False

    @property
    def waiting_pollers(self) -> list[str]:
        """The pollers that are in the middle of a snapshot."""
        return list(self._unfinished)

    def add(self, part: SnapshotPart) -> Snapshot | None:
        """Return the whole snapshot if this part completes one."""
        if part.part >= part.parts:
            return None
        if part.parts > MAX_SNAPSHOT_PARTS:
            if not self._has_warned:
                log.warning("ignoring poller %r: %s", part.poller, too_many_parts(part))
            self._has_warned = True
            return None
        parts = self._unfinished.pop(part.poller, {})
        earlier = next(iter(parts.values()), part)
        if (earlier.snapshot, earlier.parts) != (part.snapshot, part.parts):
            parts = {}  # the poller has moved on, so the rest of that one will never come
        parts[part.part] = part
        if len(parts) < part.parts:
            self._unfinished[part.poller] = parts
            while self._holds_too_much():
                del self._unfinished[next(iter(self._unfinished))]
            return None
        slices = [parts[number].content for number in range(part.parts)]
        lists = [name for name in slices[0].__struct_fields__ if isinstance(getattr(slices[0], name), list)]
        joined = {name: list(chain.from_iterable(getattr(content, name) for content in slices)) for name in lists}
        return replace(slices[0], **joined)

    def _holds_too_much(self) -> bool:
        held = self._unfinished.values()
        return len(held) > _MAX_UNFINISHED_SNAPSHOTS or sum(map(len, held)) > MAX_SNAPSHOT_PARTS
