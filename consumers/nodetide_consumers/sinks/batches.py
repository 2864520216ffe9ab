"""Gathers messages into batches, each with the offsets that may be committed once it is stored."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodetide_consumers.model.timing import corrected_stamp, taken_at
from nodetide_consumers.store.target import Received
from nodetide_runtime.transport import Message, Partition
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, SnapshotPart
from nodetide_schemas.snapshot_parts import SnapshotAssembler
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, SCHEDULER

_MESSAGE_TYPES: list[tuple[Any, type]] = [
    (SAMPLES, Sample),
    (SCHEDULER, SnapshotPart),
    (JOBS, FinishedRun),
    (FINDINGS, Finding),
]
_FULL_MESSAGES = 5000
_FULL_BYTES = 16 * 2**20
# A snapshot takes several times its size once it is decoded, and each has a transaction of its own anyway.
_FULL_SNAPSHOT_RECORDS = 5000
_ABANDONED_AFTER_MS = 300_000


@dataclass
class Batch:
    records: list[Received] = field(default_factory=list)
    origins: list[Message] = field(default_factory=list)
    """The message that gave, or completed, each record."""
    unreadable: list[tuple[Message, str]] = field(default_factory=list)
    last_read: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    """The offset and the append time of each partition's last message."""
    offsets: dict[Partition, int] = field(default_factory=dict)
    """Where reading may resume once it is stored."""
    oldest: int | None = None
    """The earliest append time of its messages."""
    messages: int = 0
    size: int = 0
    snapshot_records: int = 0
    """The jobs and nodes in its snapshots."""

    @property
    def is_full(self) -> bool:
        has_many = len(self.records) + len(self.unreadable) >= _FULL_MESSAGES
        return has_many or self.size >= _FULL_BYTES or self.snapshot_records >= _FULL_SNAPSHOT_RECORDS


class _Beginning(NamedTuple):
    """Where a snapshot that is not yet whole began."""

    snapshot: int
    partition: Partition
    offset: int
    appended: int


class BatchBuilder:
    def __init__(self, cluster: str) -> None:
        self.batch = Batch()
        self._decoders: dict[str, MessageDecoder[Any]] = {
            topic.name(cluster): MessageDecoder(kind, cluster) for topic, kind in _MESSAGE_TYPES
        }
        self._findings_topic = FINDINGS.name(cluster)
        self._assembler = SnapshotAssembler()
        self._beginnings: dict[str, _Beginning] = {}

    def add(self, message: Message) -> None:
        partition, offset = (message.topic, message.partition), message.offset
        batch, value, appended = self.batch, message.value, max(0, message.appended)
        batch.last_read[partition] = offset, appended
        if batch.oldest is None or appended < batch.oldest:
            batch.oldest = appended
        batch.messages += 1
        batch.size += len(value or b"")
        if value is None and partition[0] == self._findings_topic:
            return  # a tombstone tidies the topic, and history keeps the finding
        try:
            content = self._decoders[partition[0]].decode(value)
        except UnreadableMessage as error:
            batch.unreadable.append((message, str(error)))
            return
        if isinstance(content, Sample | SnapshotPart):
            appended = corrected_stamp(content, appended, now_ms())
            batch.last_read[partition] = offset, appended
        if isinstance(content, SnapshotPart):
            self._add_part(content, message, _Beginning(content.snapshot, partition, offset, appended))
        else:
            batch.records.append(Received(content, appended))
            batch.origins.append(message)

    def _add_part(self, part: SnapshotPart, message: Message, here: _Beginning) -> None:
        if self._beginnings.setdefault(part.poller, here).snapshot != part.snapshot:
            self._beginnings[part.poller] = here
        if (snapshot := self._assembler.add(part)) is not None:
            self.batch.records.append(Received(snapshot, taken_at(part, here.appended)))
            self.batch.origins.append(message)
            self.batch.snapshot_records += len(snapshot.jobs) + len(snapshot.nodes)
        # A poller that died in mid-snapshot must not hold the offset back for ever.
        waiting = self._assembler.waiting_pollers
        self._beginnings = {
            poller: beginning
            for poller, beginning in self._beginnings.items()
            if poller in waiting and here.appended - beginning.appended < _ABANDONED_AFTER_MS
        }

    def take(self) -> Batch:
        """Return the batch and begin another. Its offsets stop short of any snapshot that is not whole."""
        batch, self.batch = self.batch, Batch()
        batch.offsets = {partition: offset + 1 for partition, (offset, _) in batch.last_read.items()}
        for beginning in self._beginnings.values():
            if beginning.partition in batch.offsets:
                batch.offsets[beginning.partition] = min(batch.offsets[beginning.partition], beginning.offset)
        return batch
