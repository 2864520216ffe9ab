"""Puts hand-made messages on a cluster's topics, and reads topics back."""

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from msgspec.structs import replace

from nodetide_runtime.transport.kafka.config import consumer_config, producer_config
from nodetide_schemas.codec import encode
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import FINDINGS, SAMPLES, SCHEDULER
from tests.services.processes import wait_until


class Publisher:
    def __init__(self, settings):
        self.settings = settings
        self.cluster = settings.cluster
        self.producer = Producer(producer_config(settings.kafka, "test", {"linger.ms": 0}))

    def send(self, topic, key, value):
        errors = []
        self.producer.produce(topic.name(self.cluster), value, key, on_delivery=lambda error, _: errors.append(error))
        self.producer.flush(60)
        assert errors == [None]

    def sample(self, *samples):
        for sample in samples:
            self.send(SAMPLES, sample.node, encode(replace(sample, cluster=self.cluster)))

    def snapshot(self, snapshot, number=0, poller="p1", leave_out=()):
        for part in split_snapshot(snapshot, self.cluster, poller, number):
            if part.part not in leave_out:
                self.send(SCHEDULER, poller, encode(part))

    def finding(self, finding):
        self.send(FINDINGS, finding.id, encode(replace(finding, cluster=self.cluster)))

    def read(self, topic):
        """Return all that a topic holds now, as (key, value)."""
        name = topic.name(self.cluster)
        consumer = Consumer(consumer_config(self.settings.kafka, "test", "test", {"fetch.wait.max.ms": 20}))
        partitions = [TopicPartition(name, n, 0) for n in consumer.list_topics(name, 60).topics[name].partitions]

        def end_of(partition):
            # A new partition is briefly without a leader.
            return wait_until(lambda: consumer.get_watermark_offsets(partition, 60), ignore=(KafkaException,))[1]

        count = sum(end_of(partition) for partition in partitions)
        consumer.assign(partitions)
        messages = consumer.consume(count, 60) if count else []
        consumer.close()
        return [(message.key() and message.key().decode(), message.value()) for message in messages]
