"""Iterates over one topic, alone or in a consumer group."""

import contextlib
from collections.abc import Generator

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from nodetide_consumers.streams.leaders import ask_leader
from nodetide_runtime.transport.kafka.config import consumer_config, explain_error, new_client
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import Topic, group_id

_ANSWER_TIMEOUT_S = 10.0


def read_topic(
    settings: Settings, topic: Topic, *, since: int | None, group: str | None, follow: bool
) -> Generator[Message, None, None]:
    """Yield what was appended from `since` on, or from now. A group resumes where it stopped instead.

    In a group, a message counts as done when the next is asked for, so one whose handling raised comes again.
    """
    overrides = {"enable.auto.commit": group is not None, "enable.partition.eof": not follow}
    config = consumer_config(settings.kafka, "client", group or group_id(settings.cluster, "client"), overrides)
    consumer = new_client(Consumer, config)
    try:
        yield from _Reader(consumer, settings, topic.name(settings.cluster), since).read(group is not None, follow)
    except KafkaException as error:
        raise NodetideError(explain_error(error.args[0], settings.kafka.brokers or "")) from None
    finally:
        consumer.close()


class _Reader:
    def __init__(self, consumer: Consumer, settings: Settings, topic: str, since: int | None) -> None:
        self._consumer = consumer
        self._embedded = settings.kafka.embedded
        self._topic = topic
        self._since = since
        # The end of each assigned partition that has not been read up to it yet. None until the first assignment.
        self._ends: dict[int, int] | None = None

    def read(self, in_group: bool, follow: bool) -> Generator[Message, None, None]:
        metadata = self._consumer.list_topics(self._topic, _ANSWER_TIMEOUT_S).topics[self._topic]
        if metadata.error is not None:
            raise KafkaException(metadata.error)
        if in_group:
            self._consumer.subscribe([self._topic], on_assign=self._on_assign, on_revoke=self._on_revoke)
        else:
            self._start([TopicPartition(self._topic, number) for number in metadata.partitions])
        while follow or self._ends is None or self._ends:
            message = self._consumer.poll(0.5)
            if message is None or not self._accept(message):
                continue
            if self._since is None or message.timestamp()[1] >= self._since:
                yield message
            if in_group:
                with contextlib.suppress(KafkaException):  # the partition has just gone to another member
                    self._consumer.store_offsets(message)

    def _accept(self, message: Message) -> bool:
        """Note how far the partition has been read, and return whether the message holds data."""
        error, partition = message.error(), message.partition() or 0
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            if error.fatal() or "AUTHORIZATION" in error.name():
                raise KafkaException(error)
            return False
        if self._ends and (error is not None or (message.offset() or 0) + 1 >= self._ends.get(partition, 0)):
            self._ends.pop(partition, None)
        return error is None

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._start(self._consumer.committed(partitions, _ANSWER_TIMEOUT_S) if partitions else [])

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            (self._ends or {}).pop(partition.partition, None)

    def _start(self, partitions: list[TopicPartition]) -> None:
        ends = self._ends = self._ends or {}
        starts = []
        for partition in partitions:
            _, end = ask_leader(self._consumer.get_watermark_offsets, partition, _ANSWER_TIMEOUT_S)
            offset = partition.offset if partition.offset >= 0 else self._first_offset(partition.partition, end)
            starts.append(TopicPartition(self._topic, partition.partition, offset))
            if offset < end and end > 0:
                ends[partition.partition] = end
        self._consumer.incremental_assign(starts)

    def _first_offset(self, partition: int, end: int) -> int:
        if self._since is None:
            return end
        if self._embedded:  # it cannot look a time up
            return OFFSET_BEGINNING
        wanted = TopicPartition(self._topic, partition, self._since)
        (found,) = ask_leader(self._consumer.offsets_for_times, [wanted], _ANSWER_TIMEOUT_S)
        return found.offset if found.offset >= 0 else end
