"""Kafka as a transport, and how each kind of client is tuned."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import murmur2

from nodetide_runtime.transport.base import TopicStatus, Transport
from nodetide_runtime.transport.errors import ErrorLog, OnError
from nodetide_runtime.transport.kafka.config import client_config, consumer_config, producer_config
from nodetide_runtime.transport.kafka.producer import KafkaProducer
from nodetide_runtime.transport.kafka.readers import KafkaGroupReader, KafkaReader
from nodetide_runtime.transport.producing import Producer
from nodetide_runtime.transport.reading import GroupReader, Reader
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import Topic

# By default, a full queue of fetched messages stops the fetching for a whole second.
_READER = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 20, "queued.max.messages.kbytes": 16 * 1024}
# A few fetches a second. By default the broker answers one for nearly every sample.
# A reader that puts messages in order holds a fetch of every partition, at several times its compressed size.
_BUSY_READER = {"fetch.min.bytes": 256 * 1024, "max.partition.fetch.bytes": 256 * 1024}
_BUSY_MEMBER = {
    "fetch.min.bytes": 512 * 1024,
    "fetch.wait.max.ms": 200,
    "fetch.queue.backoff.ms": 50,
    "queued.max.messages.kbytes": 8 * 1024,
}
# How soon a member finds topics that were not there at its start.
_MEMBER = {"topic.metadata.refresh.interval.ms": 5000}
# A rejected message is larger than the one that it holds.
_PRODUCER = {"message.max.bytes": 2 * MAX_MESSAGE_BYTES, "queue.buffering.max.kbytes": 64 * 1024}
_UNBATCHED = {"batch.num.messages": 1, "linger.ms": 0, "enable.idempotence": False}
_AGENT_PRODUCER = {
    "acks": "all",
    # Storing is idempotent, so brokers need not keep a producer's state for every node.
    "enable.idempotence": False,
    "linger.ms": 0,
    "message.timeout.ms": 5000,
    "message.max.bytes": MAX_MESSAGE_BYTES + 2000,  # it counts the key and the framing too
    "batch.size": 65_536,
    "queue.buffering.max.kbytes": 4096,
    "reconnect.backoff.ms": 30_000,
    "reconnect.backoff.max.ms": 30_000,
    "metadata.recovery.strategy": "none",
    "topic.metadata.propagation.max.ms": 2000,
    "enable.metrics.push": False,
}


class KafkaTransport(Transport):
    def __init__(self, settings: Settings, role: str) -> None:
        client_config(settings.kafka, role)  # so that a mistake in the settings shows at once
        self._settings, self._role = settings, role
        self._brokers = settings.kafka.brokers or ""
        self.cluster = settings.cluster
        self.location = f"Kafka at {self._brokers}"
        self.addresses = self._brokers.replace(",", " ").split()

    def create_topics(self, replicas: int | None = None, partitions: int | None = None) -> list[TopicStatus]:
        from nodetide_runtime.transport.kafka.topics import create_topics  # the agent need not hold the admin client

        return create_topics(self._settings, replicas, partitions)

    def check(self) -> None:
        from nodetide_runtime.transport.kafka.admin import connect_admin

        connect_admin(self._settings, self._role)

    def partition_of(self, key: str, partition_count: int) -> int:
        return murmur2(key.encode(), partition_count)

    def reader(
        self, group: str, *, busy: bool = False, patience: float = 15.0, on_error: OnError | None = None
    ) -> Reader:
        config = consumer_config(self._settings.kafka, self._role, group, _READER | (_BUSY_READER if busy else {}))
        return KafkaReader(self.cluster, self._brokers, config, patience, on_error or ErrorLog())

    def group_reader(
        self,
        group: str,
        topics: Sequence[Topic],
        *,
        since: int | None = 0,
        busy: bool = False,
        on_error: OnError | None = None,
    ) -> GroupReader:
        config = consumer_config(self._settings.kafka, self._role, group, _MEMBER | (_BUSY_MEMBER if busy else {}))
        names = [topic.name(self.cluster) for topic in topics]
        return KafkaGroupReader(self._brokers, config, names, since, on_error or ErrorLog())

    def producer(
        self, *, give_up_after: float = 300.0, unbatched: bool = False, on_error: OnError | None = None
    ) -> Producer:
        tuning = {**_PRODUCER, "message.timeout.ms": int(give_up_after * 1000), **(_UNBATCHED if unbatched else {})}
        return self._producer(tuning, on_error or ErrorLog())

    def agent_producer(self, addresses: Sequence[str], on_error: OnError) -> Producer:
        return self._producer({**_AGENT_PRODUCER, "bootstrap.servers": ",".join(addresses)}, on_error)

    def _producer(self, tuning: dict[str, Any], on_error: OnError) -> Producer:
        config = producer_config(self._settings.kafka, self._role, tuning)
        return KafkaProducer(self.cluster, self._brokers, config, on_error)
