"""Creates a cluster's topics, and checks those that exist."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from nodetide_runtime.transport.base import TopicStatus
from nodetide_runtime.transport.kafka.admin import TIMEOUT_S, connect_admin
from nodetide_runtime.transport.kafka.errors import translated
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import ALL_TOPICS, SAMPLES, STATE, Topic

_MOST_REPLICAS = 3


def create_topics(settings: Settings, replicas: int | None = None, partitions: int | None = None) -> list[TopicStatus]:
    """Create the topics that are missing, and change none that exists. `partitions` is for samples and state."""
    admin, metadata = connect_admin(settings, "topics")
    brokers = len(metadata.brokers)
    replicas = replicas or min(brokers, _MOST_REPLICAS)
    if replicas > brokers:
        raise NodetideError(f"{replicas} replicas need as many brokers, and Kafka has {brokers} running")
    topics = {topic.name(settings.cluster): topic for topic in ALL_TOPICS}
    if partitions:
        topics |= {topic.name(settings.cluster): topic._replace(partitions=partitions) for topic in (SAMPLES, STATE)}
    with translated(settings.kafka.brokers or ""):
        missing = {name: topics[name] for name in topics.keys() - metadata.topics.keys()}
        created, denied = _create(admin, missing, replicas)
        topics = {name: topic for name, topic in topics.items() if name not in denied}
        layouts = _wait_for_leaders(admin, list(topics))
        configs = read_configs(admin, [name for name in topics if name not in created])
    statuses = []
    for name, topic in topics.items():
        found = layouts[name].partitions
        copies = min(len(partition.replicas) for partition in found.values())
        problems = list(differences(topic, len(found), configs[name])) if name in configs else []
        advice = list(risks(copies, brokers, configs[name])) if name in configs else []
        statuses.append(TopicStatus(name, name in created, len(found), copies, problems, advice))
    cure = (
        "this user's ACLs deny it, so its feature may be unavailable: run deploy/kafka/create_users.py, then this again"
    )
    return statuses + [TopicStatus(name, False, 0, 0, advice=[cure]) for name in denied]


def differences(topic: Topic, partitions: int, config: Mapping[str, str]) -> Iterator[str]:
    """Yield what would give wrong results. Retention and most partition counts are the site's own choice."""
    if config["message.timestamp.type"] != "LogAppendTime":
        yield "set message.timestamp.type=LogAppendTime, or nodes with wrong clocks will look dead or be refused"
    policy = topic.config.get("cleanup.policy", "delete")
    if topic.is_compacted != ("compact" in config["cleanup.policy"]):
        harm = "the latest values will expire" if topic.is_compacted else "compaction will erase unread messages"
        yield f"set cleanup.policy={policy}, or {harm}"
    size = int(topic.config.get("max.message.bytes", MAX_MESSAGE_BYTES))
    if int(config["max.message.bytes"]) < size:
        yield f"set max.message.bytes={size} or more, or large messages will be refused"
    if topic.partitions == 1 and partitions != 1:
        yield f"recreate it with 1 partition, not {partitions}: its messages are read in order"


def risks(replicas: int, brokers: int, config: Mapping[str, str]) -> Iterator[str]:
    if replicas == 1 < brokers:
        yield f"it has one replica on {brokers} brokers, so losing one broker's disk loses messages"
    if replicas >= 3 and int(config["min.insync.replicas"]) < 2:
        yield "set min.insync.replicas=2, or a message may be acknowledged while only one broker has it"
    if config.get("unclean.leader.election.enable") == "true":
        yield "set unclean.leader.election.enable=false, or a failover may lose acknowledged messages"


def _create(admin: AdminClient, topics: Mapping[str, Topic], replicas: int) -> tuple[set[str], set[str]]:
    """Return the topics that were created, and the optional ones that were denied."""
    # All replicas but one must have a message, so one broker can be away and none holds the only copy.
    durability = {"min.insync.replicas": str(max(1, replicas - 1))}
    wanted = [
        NewTopic(name, topic.partitions, replicas, config=topic.config | durability) for name, topic in topics.items()
    ]
    created, denied = set(), set()
    for name, future in (admin.create_topics(wanted, request_timeout=4 * TIMEOUT_S) if wanted else {}).items():
        try:
            future.result()
            created.add(name)
        except KafkaException as error:
            code = error.args[0].code()
            if code == KafkaError.TOPIC_AUTHORIZATION_FAILED and topics[name].is_optional:
                denied.add(name)
            elif code != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
    return created, denied


def _wait_for_leaders(admin: AdminClient, names: list[str]) -> Any:
    """Brokers learn of a new topic a moment after its creation is acknowledged."""
    deadline = time.monotonic() + 4 * TIMEOUT_S
    while True:
        known = admin.list_topics(timeout=TIMEOUT_S).topics
        partitions = {name: known[name].partitions.values() if name in known else () for name in names}
        waiting = [name for name in names if min((part.leader for part in partitions[name]), default=-1) < 0]
        if not waiting:
            return known
        if time.monotonic() > deadline:
            raise NodetideError(f"{waiting[0]} has partitions with no leader: check that all brokers are running")
        time.sleep(0.1)


def read_configs(admin: AdminClient, names: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    futures = admin.describe_configs(resources, request_timeout=TIMEOUT_S) if resources else {}
    return {
        resource.name: {key: entry.value for key, entry in future.result().items()}
        for resource, future in futures.items()
    }
