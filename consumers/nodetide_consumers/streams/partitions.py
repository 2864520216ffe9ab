"""Reads every partition of some topics, outside any group, and knows how far it has got in each."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from nodetide_consumers.streams.clock import BrokerClock
from nodetide_consumers.streams.starts import REQUEST_TIMEOUT_S, offset_at, offset_range, whole_snapshot_before
from nodetide_runtime.transport.kafka.config import ErrorReporter, consumer_config, new_client
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES, SCHEDULER, Topic, group_id

# So few that they are still in the CPU's cache when they are decoded.
_BATCH = 250
_RETRY_AFTER_S = 1.0
_REFRESH_AFTER_S = 10.0
_TUNING = {
    "enable.partition.eof": True,
    # Ten fetches a second rather than one for each sample.
    "fetch.min.bytes": 256 * 1024,
    "fetch.wait.max.ms": 100,
    # By default a full queue of 64 MiB stops fetching for a whole second.
    "queued.max.messages.kbytes": 16 * 1024,
    "fetch.queue.backoff.ms": 20,
    # Both rewind to the start if a partition is cut or made anew.
    "auto.offset.reset": "earliest",
}

Place = tuple[str | None, int | None]
"""A topic and a partition, as messages give them."""


@dataclass
class Position:
    """The reader's place in one partition."""

    partition: TopicPartition
    next_offset: int
    first_end: int
    """The partition's end when reading began."""
    end: int
    appended: int = 0
    """The stamp of the last message read."""

    @property
    def behind(self) -> int:
        return max(0, self.end - self.next_offset)


class PartitionReader:
    """Starts samples at `since`, snapshots at the last whole one before that, and other topics at their beginning."""

    def __init__(
        self, settings: Settings, role: str, topics: Sequence[Topic], clock: BrokerClock, since: int, replay: bool
    ) -> None:
        self._settings = settings
        self._topics = topics
        self._since = since
        self._replay = replay
        self._report = ErrorReporter(settings.kafka.brokers or "")
        # The group is never joined, but the client wants one, and the role's ACLs allow this one.
        self._config = consumer_config(
            settings.kafka, role, group_id(settings.cluster, role), {**_TUNING, "error_cb": self._on_error}
        )
        self._consumer = new_client(Consumer, self._config)
        self._next_refresh = 0.0
        self._clock = clock
        self.positions: dict[Place, Position] = {}
        self.partition_counts: dict[str, int] = {}
        self.connected = False
        self.errors = 0

    @property
    def has_all_topics(self) -> bool:
        return len(self.partition_counts) == len(self._topics)

    def read(self, timeout: float) -> list[Message]:
        if time.monotonic() >= self._next_refresh:
            self._refresh()
        messages = []
        newest: dict[Place, Message] = {}
        for message in self._consumer.consume(_BATCH, timeout):
            error = message.error()
            if error is None:
                messages.append(message)
                newest[message.topic(), message.partition()] = message
            elif error.code() == KafkaError._PARTITION_EOF:
                # Compaction may have removed the last offsets, so no message would ever reach the end.
                position = self.positions[message.topic(), message.partition()]
                position.next_offset = position.end = message.offset() or 0
                position.first_end = min(position.first_end, position.end)
            else:
                self._on_error(error)
        self._advance(newest)
        return messages

    def pause(self, place: Place) -> None:
        self._consumer.pause([self.positions[place].partition])

    def resume(self, place: Place) -> None:
        self._consumer.resume([self.positions[place].partition])

    def close(self) -> None:
        self._consumer.close()

    def _advance(self, newest: dict[Place, Message]) -> None:
        fresh = 0
        for place, position in self.positions.items():
            cached = self._consumer.get_watermark_offsets(position.partition, cached=True)
            if cached is not None and cached[1] >= 0:
                position.end = cached[1]
            if (message := newest.get(place)) is not None:
                position.next_offset = max(min(position.next_offset, position.end), (message.offset() or 0) + 1)
                position.appended = message.timestamp()[1]
                if not position.behind:
                    fresh = max(fresh, position.appended)
        if fresh:
            self._clock.observe(fresh)

    def _refresh(self) -> None:
        """Find new topics and partitions, which also shows whether the brokers answer."""
        self.connected = True
        for topic in self._topics:
            try:
                self._attach(topic)
            except KafkaException as failure:
                self.connected = False
                self._on_error(failure.args[0])
                break
        self._next_refresh = time.monotonic() + (_REFRESH_AFTER_S if self.connected else _RETRY_AFTER_S)

    def _attach(self, topic: Topic) -> None:
        name = topic.name(self._settings.cluster)
        metadata = self._consumer.list_topics(name, timeout=REQUEST_TIMEOUT_S).topics[name]
        if metadata.error is not None:
            raise KafkaException(metadata.error)
        new = [
            self._start(topic, name, number) for number in metadata.partitions if (name, number) not in self.positions
        ]
        if new:
            self._consumer.incremental_assign([TopicPartition(name, p.partition.partition, p.next_offset) for p in new])
            # Replaced whole, so that other threads may look at it.
            self.positions = self.positions | {(name, p.partition.partition): p for p in new}
        self.partition_counts[name] = len(metadata.partitions)

    def _start(self, topic: Topic, name: str, number: int) -> Position:
        first, end = offset_range(self._consumer, name, number)
        start = first
        # The embedded broker cannot seek by time, and holds little.
        can_seek = not self._settings.kafka.embedded
        if topic == SAMPLES and can_seek:
            start = offset_at(self._consumer, name, number, self._since, end)
        elif topic == SCHEDULER and first < end and (can_seek or not self._replay):
            before = offset_at(self._consumer, name, number, self._since, end) if self._replay else end
            with closing(Consumer({**self._config, "enable.partition.eof": False})) as scout:
                start = whole_snapshot_before(scout, name, number, first, before)
        return Position(TopicPartition(name, number), start, end, end)

    def _on_error(self, error: KafkaError) -> None:
        self.errors += 1
        self._report(error)
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.connected = False
            self._next_refresh = min(self._next_refresh, time.monotonic() + _RETRY_AFTER_S)
