"""Which keys this replica publishes. A consumer group decides it, and reads nothing."""

from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition, murmur2

from nodetide_runtime.transport.kafka.config import consumer_config, new_client
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES, group_id


class Ownership:
    """This replica's share of the samples topic's partitions, and so of all keys."""

    def __init__(self, settings: Settings, role: str) -> None:
        self._settings = settings
        self._role = role
        self._member: Consumer | None = None
        self._paused_generation = 0
        self.partition_count = 0
        self.partitions: frozenset[int] = frozenset()
        self.generation = 0
        """Rises whenever the share may have changed. It is 0 until the group has been joined."""

    def owns(self, key: str) -> bool:
        return bool(self.partitions) and self.partition_of(key) in self.partitions

    @property
    def owns_fleet(self) -> bool:
        """Whether this is the one replica that speaks for the cluster as a whole."""
        return 0 in self.partitions

    def partition_of(self, key: str) -> int:
        return murmur2(key.encode(), self.partition_count)

    def join(self, partition_count: int) -> None:
        """Join the group, once the topic exists. Call it again if the topic grows."""
        if partition_count != self.partition_count and self.generation:
            self.generation += 1
        self.partition_count = partition_count
        if self._member is None:
            cluster = self._settings.cluster
            quiet = {"auto.offset.reset": "latest", "error_cb": lambda _: None}  # the feed's reader reports errors
            self._member = new_client(
                Consumer, consumer_config(self._settings.kafka, self._role, group_id(cluster, self._role), quiet)
            )
            self._member.subscribe([SAMPLES.name(cluster)], on_assign=self._gain, on_revoke=self._lose)

    def poll(self) -> None:
        if self._member is None:
            return
        self._member.consume(100, 0)
        if self._paused_generation != self.generation:
            self._paused_generation = self.generation
            self._member.pause(self._member.assignment())

    def show_progress(self, offsets: dict[int, int]) -> None:
        """Commit how far the owned partitions have been read, so that tools can show lag. Nothing resumes there."""
        topic = SAMPLES.name(self._settings.cluster)
        owned = [TopicPartition(topic, number, offsets[number]) for number in self.partitions if number in offsets]
        if owned and self._member is not None:
            with suppress(KafkaException):  # the next commit makes up for it
                self._member.commit(offsets=owned, asynchronous=True)

    def close(self) -> None:
        if self._member is not None:
            self._member.close()
        self.partitions = frozenset()

    def _gain(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.partitions |= {partition.partition for partition in partitions}
        self.generation += 1

    def _lose(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.partitions -= {partition.partition for partition in partitions}
        self.generation += 1
