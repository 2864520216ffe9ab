"""librdkafka's in-process broker."""

import contextlib
from collections.abc import Iterator

from confluent_kafka import Producer

from nodetide_schemas.topics import ALL_TOPICS


@contextlib.contextmanager
def embedded_broker(cluster: str) -> Iterator[str]:
    """Run a broker with the cluster's topics on a free port of 127.0.0.1, and yield its address."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    for topic in ALL_TOPICS:
        host.list_topics(topic.name(cluster), timeout=10)  # asking for a topic makes it
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()
