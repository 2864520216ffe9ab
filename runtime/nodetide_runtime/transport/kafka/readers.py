"""The two kinds of reader on Kafka."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from nodetide_runtime.transport.errors import Cause, OnError, TransportError
from nodetide_runtime.transport.kafka.consumer import KafkaConsumer
from nodetide_runtime.transport.kafka.errors import translate
from nodetide_runtime.transport.reading import GroupReader, Message, Partition, Reader
from nodetide_schemas.topics import Topic

if TYPE_CHECKING:
    from nodetide_runtime.transport.kafka.admin import TopicIds

# A request made during a rebalance holds up the whole group.
_REBALANCE_PATIENCE_S = 3.0
_NEW_GROUP_PATIENCE_S = 10.0
# Kafka keeps this text with each offset. It tells these commits from those of 0.1.0, which have none.
_COMMIT_NOTE = "nodetide"


def _places(partitions: Collection[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


def _at(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


class KafkaReader(Reader):
    def __init__(self, cluster: str, brokers: str, config: dict[str, Any], patience: float, on_error: OnError) -> None:
        super().__init__(patience)
        self._cluster, self._config = cluster, config
        self._consumer = KafkaConsumer(brokers, config, patience, on_error, joins=False)

    def partitions(self, topic: Topic) -> list[Partition]:
        return self._consumer.partitions(topic.name(self._cluster))

    def topic_ids(self, topics: Iterable[Topic]) -> dict[str, str]:
        return self._topic_ids.of([topic.name(self._cluster) for topic in topics], self._patience)

    @cached_property
    def _topic_ids(self) -> "TopicIds":
        from nodetide_runtime.transport.kafka.admin import TopicIds  # the agent need not hold the admin client

        return TopicIds(self._consumer.brokers, self._config)

    def span(self, partition: Partition) -> range:
        return self._consumer.span(partition)

    def offset_at(self, partition: Partition, moment: int) -> int | None:
        return self._consumer.offset_at(partition, moment)

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._consumer.committed(partitions)

    def committed_by_others(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._consumer.committed(partitions, unless_noted=_COMMIT_NOTE)

    def start(self, spans: Mapping[Partition, range]) -> None:
        if spans:
            self._consumer.client.incremental_assign(_at({partition: span.start for partition, span in spans.items()}))
        super().start(spans)

    def stop(self) -> None:
        if self.positions:
            self._consumer.client.incremental_unassign(_places(self.positions))
        super().stop()

    def read(self, timeout: float, most: int = 250) -> list[Message]:
        messages, ends = self._consumer.fetch(timeout, most)
        newest = {(message.topic, message.partition): message for message in messages}
        for partition, position in self.positions.items():
            if partition in ends:
                position.reach_end(ends[partition])
            if (end := self._consumer.known_end(partition)) is not None:
                position.end = end
            if (message := newest.get(partition)) is not None:
                # The end is below the position when the topic has been made anew.
                position.next_offset = max(min(position.next_offset, position.end), message.offset + 1)
                position.appended = message.appended
        return messages

    def set_paused(self, partition: Partition, paused: bool) -> None:
        client = self._consumer.client
        (client.pause if paused else client.resume)(_places([partition]))

    def close(self) -> None:
        self._consumer.client.close()


class KafkaGroupReader(GroupReader):
    def __init__(
        self, brokers: str, config: dict[str, Any], topics: Sequence[str], since: int | None, on_error: OnError
    ) -> None:
        super().__init__()
        self._since, self._on_error = since, on_error
        self._paused = False
        self._is_eager = config.get("partition.assignment.strategy", "cooperative-sticky") != "cooperative-sticky"
        self._paused_in: tuple[bool, int] = False, 0
        """The state that was last applied to the partitions, and the generation in which that was."""
        self._first_ends: dict[Partition, int] = {}
        patience = _REBALANCE_PATIENCE_S if since == 0 else _NEW_GROUP_PATIENCE_S
        self._consumer = KafkaConsumer(
            brokers, {**config, "on_commit": self._on_commit}, patience, on_error, joins=True
        )
        self._client = self._consumer.client
        self._client.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def known_end(self, partition: Partition) -> int | None:
        return self._consumer.known_end(partition)

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        # A partition that comes back is as it was left, so a rebalance calls for this even if nothing has changed.
        if self._paused_in != (paused, self.generation):
            self._paused_in = paused, self.generation
            (self._client.pause if paused else self._client.resume)(self._client.assignment())

    def close(self, patience: float = 30.0) -> None:
        self.commit()
        leaving = threading.Thread(target=self._client.close, name="nodetide-close", daemon=True)
        leaving.start()
        leaving.join(patience)

    def _fetch(self, timeout: float, most: int) -> list[Message]:
        messages, ends = self._consumer.fetch(timeout, most)
        self.set_paused(self._paused)
        self._unfinished -= ends.keys()
        for message in messages if self._unfinished else ():
            partition = message.topic, message.partition
            end = self._consumer.known_end(partition) if partition in self._unfinished else None
            if end is not None and message.offset + 1 >= self._first_ends.setdefault(partition, end):
                self._unfinished.remove(partition)
        return messages

    def _commit(self, offsets: Mapping[Partition, int], wait: bool) -> None:
        noted = [TopicPartition(*partition, offset, _COMMIT_NOTE) for partition, offset in offsets.items()]
        try:
            if wait:
                self._client.commit(offsets=noted, asynchronous=False)
            else:
                self._client.commit(offsets=noted, asynchronous=True)
        except KafkaException as failure:
            self._on_commit(failure.args[0], [])

    def _on_commit(self, error: KafkaError | None, _: list[TopicPartition]) -> None:
        if error is not None:
            self._commit_due = True
            if (failure := translate(error, self._consumer.brokers)).cause is Cause.DENIED:
                self._on_error(failure)

    def _seek(self, partition: Partition, offset: int) -> None:
        with suppress(KafkaException):  # the partition has just gone to another member
            self._client.seek(TopicPartition(*partition, offset))

    def _on_assign(self, _: object, places: list[TopicPartition]) -> None:
        partitions = [(place.topic, place.partition) for place in places]
        starts: dict[Partition, int] = {}
        if self._since == 0:
            # librdkafka finds the starts by itself. Knowing them here only serves to count what has expired.
            with suppress(TransportError):
                starts = self._consumer.committed(partitions)
            if self.own_start is None:
                self._gain(partitions, starts)
            else:
                self._assign(self._gain_at_own_starts(partitions, starts))
            return
        starts = self._consumer.committed(partitions)
        new = {partition: self._first_offset(partition) for partition in partitions if partition not in starts}
        self._assign(starts | new)
        self._gain(partitions, starts | new)
        # Otherwise a restart before the first message is done would choose a later start, and skip that message.
        self.mark_done(new)
        self.commit()

    def _assign(self, starts: Mapping[Partition, int]) -> None:
        (self._client.assign if self._is_eager else self._client.incremental_assign)(_at(starts))

    def _first_offset(self, partition: Partition) -> int:
        end = self._consumer.span(partition).stop
        found = None if self._since is None else self._consumer.offset_at(partition, self._since)
        return end if found is None else found

    def _on_revoke(self, _: object, places: list[TopicPartition]) -> None:
        partitions = [(place.topic, place.partition) for place in places]
        self.commit()
        self._lose(partitions)
        for partition in partitions:
            self._first_ends.pop(partition, None)
