"""Reading topics with nothing but the Kafka client and `json`, so that tests do not trust the code they check."""

import contextlib
import json
import time
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from nodetide_runtime.settings import load_settings
from nodetide_runtime.transport.kafka.topics import create_topics
from tests.services.processes import wait_until


def settings_for(brokers, cluster, **others):
    flags = {name.replace("__", "."): value for name, value in others.items()}
    return load_settings(None, {}, {"kafka.brokers": brokers, "cluster": cluster, **flags})


def make_topics(brokers, cluster):
    create_topics(settings_for(brokers, cluster))


def publish(brokers, topic, messages, **config):
    """Send (key, value) pairs, and wait until Kafka has them."""
    errors = []
    producer = Producer({"bootstrap.servers": brokers, "partitioner": "murmur2_random", "log_level": 0, **config})
    for key, value in messages:
        producer.produce(topic, value, key, on_delivery=lambda error, _: error and errors.append(error))
    assert producer.flush(60) == 0 and not errors, errors


class Tap:
    """Follows a topic from its start, skipping what is not a JSON object. Each message gains `appended` and `key`."""

    def __init__(self, brokers, topic, **config):
        quiet = {"log_level": 0, "enable.auto.commit": False, "reconnect.backoff.max.ms": 1000}
        group = ".".join([*topic.split(".")[:2], "client", uuid.uuid4().hex])
        self._consumer = Consumer({"bootstrap.servers": brokers, "group.id": group, **quiet, **config})
        partitions = self._consumer.list_topics(topic, 60).topics[topic].partitions
        self._consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
        self._seen = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()

    def read(self):
        for message in self._consumer.consume(10_000, 0.05):
            if not message.error() and message.value():
                extra = {"appended": message.timestamp()[1], "key": message.key()}
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    self._seen.append(json.loads(message.value()) | extra)
        return self._seen

    def read_to_end(self):
        """Return all that the topic holds now."""
        ends = {each.partition: self._consumer.get_watermark_offsets(each, 60) for each in self._consumer.assignment()}
        wanted = {number: high for number, (low, high) in ends.items() if high > low}

        def is_read():
            self.read()
            at = self._consumer.position(self._consumer.assignment())
            return all(each.offset >= wanted[each.partition] for each in at if each.partition in wanted)

        wait_until(is_read, what="the end of the topic")
        return self._seen


def sample_json(cluster, node="n1", seq=0, **fields):
    head = {"v": 1, "cluster": cluster, "node": node, "ts": int(time.time() * 1000), "epoch": "e", "seq": seq}
    return json.dumps({**head, "interval": 1, **fields}).encode()
