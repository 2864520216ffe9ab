"""How far a consumer group is behind, seen from outside it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from confluent_kafka import Consumer, TopicPartition

from nodetide_consumers.streams.leaders import ask_leader
from nodetide_runtime.transport.kafka.config import consumer_config, new_client
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import Topic

_TIMEOUT_S = 5.0


class GroupPosition(NamedTuple):
    done: int
    """The sum of the committed offsets."""
    behind: int
    """Messages that are kept and not yet committed."""


class GroupLag:
    """Reads a group's committed offsets without joining it."""

    def __init__(self, settings: Settings, group: str, topics: Sequence[Topic]) -> None:
        self._consumer = new_client(Consumer, consumer_config(settings.kafka, "lag", group))
        self._topics = [topic.name(settings.cluster) for topic in topics]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def position(self) -> GroupPosition:
        """Raises KafkaException if Kafka does not answer."""
        partitions = [
            TopicPartition(topic, number)
            for topic in self._topics
            for number in self._consumer.list_topics(topic, _TIMEOUT_S).topics[topic].partitions
        ]
        done = behind = 0
        for partition in self._consumer.committed(partitions, _TIMEOUT_S) if partitions else ():
            first, end = ask_leader(self._consumer.get_watermark_offsets, partition, _TIMEOUT_S)
            behind += max(0, end - max(first, partition.offset))
            done += max(0, partition.offset)
        return GroupPosition(done, behind)
