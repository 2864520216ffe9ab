import pytest

from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.live.publishing import Publisher


@pytest.fixture
def settings(kafka, cluster):
    """The settings of a fresh cluster on real Kafka, whose topics exist."""
    settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address))
    create_topics(settings)
    return settings


@pytest.fixture
def publisher(settings):
    return Publisher(settings)
