"""The stream that live state is folded from: all of a cluster's samples, snapshots and findings, decoded."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

from nodetide_consumers.model.timing import corrected_stamp, is_in_the_future
from nodetide_consumers.streams.clock import BrokerClock
from nodetide_consumers.streams.merge import TimeMerge
from nodetide_consumers.streams.ownership import Ownership
from nodetide_consumers.streams.partitions import TopicFollower
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_runtime.transport import Message, Partition, Position, transport_for
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, SAMPLES, SCHEDULER, Topic, group_id

Event = tuple[Sample | SnapshotPart | Finding, int]
"""A message, and when the broker appended it."""
EncodedEvent = tuple[Sample | SnapshotPart | Finding | None, int, bytes | None]
"""The same, with the bytes that it was decoded from. The message is None if its decoder passed over it."""
Decode = Callable[[Message], Sample | SnapshotPart | Finding | None]
"""It raises UnreadableMessage and nothing else."""

_MESSAGE_TYPES: dict[str, type] = {SAMPLES.suffix: Sample, SCHEDULER.suffix: SnapshotPart, FINDINGS.suffix: Finding}
# How long a message may be on its way from a partition that seems to have nothing more.
_IN_FLIGHT_MS = 1000
_MAX_UNOWNED_REJECTS = 100
# While the rejected topic takes nothing, further messages are only counted. A sink waits instead, and keeps them all.
_MAX_UNSENT_REJECT_BYTES = 8 * 2**20
# `nodetide up` holds its simulator back by these commits, so they set how fast it can catch up.
_SHOW_PROGRESS_EVERY_S = 1.0
_PARTS_AT_ONCE = 2
_MAX_DEFERRED_PARTS = 100


class Feed:
    """Every replica reads every partition and keeps no offsets. The role's group only decides `ownership`.

    Samples start `lookback` seconds ago, and findings at their beginning. With `ordered`, snapshots are replayed from
    the one then in force, and samples and snapshots come in the order of their append times, about a second late, so
    that a replay sees what a live reader saw. Without it, they come at once, from the last whole snapshot.
    Those of `topics` that are `optional` may be missing or denied, and are read once they can be.
    Only `poll`, `stream` and `close` need to stay in one thread.
    """

    def __init__(
        self,
        settings: Settings,
        role: str,
        *,
        lookback: float,
        ordered: bool = False,
        topics: Sequence[Topic] = (SAMPLES, SCHEDULER, FINDINGS),
        optional: Sequence[Topic] = (),
    ) -> None:
        cluster = settings.cluster
        self._samples_topic, self._findings_topic = SAMPLES.name(cluster), FINDINGS.name(cluster)
        self._scheduler_topic = SCHEDULER.name(cluster)
        self._deferred_parts: deque[Message] = deque()
        self._cluster = cluster
        self._decoders: dict[str, Decode] = {}
        for topic in topics:
            self.decode_values(topic, MessageDecoder[Any](_MESSAGE_TYPES[topic.suffix], cluster).decode)
        self._clock = BrokerClock()
        self.transport = transport_for(settings, role)
        group = group_id(cluster, role)
        self._follow = partial(
            TopicFollower, self.transport, group, topics, self._clock, replay=ordered, optional=optional
        )
        self._follower = self._follow(self.now() - int(lookback * 1000))
        self._merge = TimeMerge(self._follower.reader) if ordered else None
        self._next_commit = 0.0
        self._rejecter = Rejecter(self.transport, role)
        self._to_reject: deque[tuple[Message, str]] = deque()
        self.ownership = Ownership(self.transport, group)
        self.caught_up = False
        """All that the topics held at the start has been returned. Only `rewind` makes it False again."""
        self.messages = 0
        self.unreadable = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def decode_messages(self, topic: Topic, decode: Decode) -> None:
        """Give a topic a decoder that reads less than all."""
        self._decoders[topic.name(self._cluster)] = decode

    def decode_values(self, topic: Topic, decode: Callable[[bytes | None], Sample | SnapshotPart | Finding]) -> None:
        self.decode_messages(topic, lambda message: decode(message.value))

    def poll(self, timeout: float = 0.1) -> list[Event]:
        """Return the next messages. While Kafka or its topics are away it returns none, within a few seconds."""
        return [(message, appended) for message, appended, _ in self.stream(timeout) if message is not None]

    def stream(self, timeout: float = 0.1) -> Iterator[EncodedEvent]:
        """Do one `poll`, but decode each message only when it is asked for. The caller must take them all.

        A caller that lets go of each message before the next then reuses memory that is still in the CPU's cache.
        """
        messages = self._follower.read(0 if self._deferred_parts else timeout)
        due = self._samples_first(messages) if self._merge is None else self._in_order(self._merge, messages)
        yield from self._decode(due)
        self.caught_up = self.caught_up or self._has_caught_up()
        if partition_count := self._follower.partition_counts.get(self._samples_topic):
            self.ownership.join(partition_count)
        self.ownership.poll()
        self._reject_own()
        self._show_progress()

    def rewind(self, lookback: float) -> None:
        """Start again as if new, but without leaving the group."""
        self._follower.reader.close()
        self._follower = self._follow(self.now() - int(lookback * 1000))
        self._merge = self._merge and TimeMerge(self._follower.reader)
        self._deferred_parts.clear()
        self.caught_up = False

    def now(self) -> int:
        """Return the broker's time, which goes on when the stream stops."""
        return self._clock.now()

    @property
    def connected(self) -> bool:
        return self._follower.connected

    @property
    def errors(self) -> int:
        return self._follower.errors

    @property
    def lag_messages(self) -> int:
        return sum(position.behind for position in self._follower.reader.positions.values())

    @property
    def lag_seconds(self) -> float:
        """The age of the last message read from the partition that is furthest behind, or 0 if none is behind."""
        # A busy partition's next message is soon there, but the last message of a quiet one says nothing about lag.
        stamps = [at.appended for at in self._positions_in(self._samples_topic).values() if at.behind and at.appended]
        return max(0, self.now() - min(stamps)) / 1000 if stamps else 0.0

    def close(self) -> None:
        self._rejecter.flush(1.0)
        self.ownership.close()
        self._follower.reader.close()

    def _positions_in(self, topic: str) -> dict[Partition, Position]:
        return {key: position for key, position in self._follower.reader.positions.items() if key[0] == topic}

    def _timed_positions(self) -> list[Position]:
        return [
            position
            for (topic, _), position in self._follower.reader.positions.items()
            if topic != self._findings_topic
        ]

    def _complete_until(self) -> int:
        if not self._follower.has_all_topics:
            return 0
        settled = self.now() - _IN_FLIGHT_MS
        behind = [position.appended for position in self._timed_positions() if position.behind]
        return min([*behind, settled])

    def _in_order(self, merge: TimeMerge, messages: list[Message]) -> list[Message]:
        findings, now = [], self.now()
        for message in messages:
            if message.topic == self._findings_topic:
                findings.append(message)
            else:
                merge.add(message, now)
        return findings + merge.release(self._complete_until())

    def _samples_first(self, messages: list[Message]) -> list[Message]:
        """A large cluster's snapshot takes seconds to decode, so its parts are let in a few at a time."""
        deferred, scheduler = self._deferred_parts, self._scheduler_topic
        due: list[Message] = []
        for message in messages:
            (deferred if message.topic == scheduler else due).append(message)
        count = max(min(len(deferred), _PARTS_AT_ONCE), len(deferred) - _MAX_DEFERRED_PARTS)
        return due + [deferred.popleft() for _ in range(count)]

    def _has_caught_up(self) -> bool:
        if self._deferred_parts or not self._follower.has_all_topics:
            return False
        return all(
            position.next_offset >= position.first_end
            and not (self._merge and self._merge.holds_before(place, position.first_end))
            for place, position in self._follower.reader.positions.items()
            if place[0] not in self._follower.excused
        )

    def _decode(self, messages: list[Message]) -> Iterator[EncodedEvent]:
        decoders, now = self._decoders, self.now()
        for message in messages:
            value = message.value
            try:
                content, appended = decoders[message.topic](message), message.appended
                if appended > now and is_in_the_future(appended, now) and not isinstance(content, Finding):
                    if content is None:
                        continue
                    appended = now if self._clock.is_confirmed else corrected_stamp(content, appended, now)
                yield content, appended, value
            except UnreadableMessage as error:
                is_tombstone = value is None and message.topic == self._findings_topic
                if not is_tombstone:
                    self.unreadable += 1
                    self._to_reject.append((message, str(error)))
        self.messages += len(messages)

    def _show_progress(self) -> None:
        if self.connected and time.monotonic() >= self._next_commit:
            self._next_commit = time.monotonic() + _SHOW_PROGRESS_EVERY_S
            samples = self._positions_in(self._samples_topic)
            self.ownership.show_progress({partition: position.next_offset for partition, position in samples.items()})

    def _reject_own(self) -> None:
        """Set aside the unreadable messages of this replica's partitions. Until it has joined, a few wait."""
        ownership = self.ownership
        while len(self._to_reject) > (0 if ownership.generation else _MAX_UNOWNED_REJECTS):
            message, reason = self._to_reject.popleft()
            from_samples = message.topic == self._samples_topic
            is_own = (message.partition in ownership.partitions) if from_samples else ownership.owns_fleet
            if is_own and self._rejecter.unsent_bytes < _MAX_UNSENT_REJECT_BYTES:
                self._rejecter.reject(message, reason)
        self._rejecter.flush(0)
