"""Whether Kafka or the local log can be reached, and has the cluster's topics."""

import re
from collections.abc import Iterator
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from nodetide._doctor.check import Check
from nodetide_runtime.transport import Cause, TransportError, transport_for
from nodetide_runtime.transport.kafka.admin import TIMEOUT_S, connect_admin
from nodetide_runtime.transport.kafka.topics import differences, read_configs
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import ALL_TOPICS, group_id


def check_broker(settings: Settings) -> Iterator[Check]:
    if not settings.kafka.brokers and settings.local_log.file:
        yield from _check_local_log(settings)
        return
    if not settings.kafka.brokers:
        fix = "Start `nodetide up`, or give --kafka HOST:PORT or kafka.brokers."
        yield Check("kafka", "failed", "no broker is set, and `nodetide up` is not running", fix)
        return
    try:
        admin, metadata = connect_admin(settings, "doctor")
    except NodetideError as error:
        yield Check("kafka", "failed", str(error), "Correct the [kafka] settings, or start the broker.")
        return
    user = f" to {settings.kafka.username}" if settings.kafka.username else ""
    yield Check("kafka", "ok", f"{settings.kafka.brokers} answers{user}; brokers running: {len(metadata.brokers)}")
    try:
        yield from _check_topics(settings, admin, list(metadata.topics))
    except KafkaException as error:
        yield Check("topics", "failed", error.args[0].str(), "Check that every broker's advertised address works here.")


def _check_local_log(settings: Settings) -> Iterator[Check]:
    transport = transport_for(settings, "doctor")
    try:
        transport.check()
        yield Check("kafka", "ok", f"none is needed: {transport.location} can be read")
        with transport.reader(group_id(settings.cluster, "client")) as reader:
            for topic in ALL_TOPICS:
                reader.partitions(topic)
    except TransportError as error:
        name = "topics" if error.cause is Cause.NO_TOPIC else "kafka"
        yield Check(name, "failed", str(error), "Run this as the user of `nodetide up`, and with its cluster.")
    else:
        yield Check("topics", "ok", f"{len(ALL_TOPICS)} topics of cluster {settings.cluster} are in order")


def _check_topics(settings: Settings, admin: AdminClient, every_topic: list[str]) -> Iterator[Check]:
    wanted = {topic.name(settings.cluster): topic for topic in ALL_TOPICS}
    found: dict[str, Any] = {name: admin.list_topics(name, TIMEOUT_S).topics[name] for name in wanted}
    denied = [
        name for name, it in found.items() if it.error and it.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    ]
    missing = [name for name, it in found.items() if it.error and name not in denied]
    usable = [name for name in wanted if name not in denied + missing]
    if usable and missing and all(wanted[name].is_optional for name in missing):
        what = f"{', '.join(missing)} is missing, so that feature is unavailable"
        yield Check("topics", "warning", what, "Run `nodetide topics`.")
        yield from _faults(settings, admin, wanted, {name: found[name] for name in usable})
    elif missing:
        clusters = {match[1] for name in every_topic if (match := re.fullmatch(r"nodetide\.(.+)\.samples", name))}
        others = ", ".join(sorted(clusters - {settings.cluster})[:5])
        fix = "Run `nodetide topics`" + (f", or give --cluster if you meant one of {others}." if others else ".")
        what = f"cluster {settings.cluster} has no topics" if not usable else f"{', '.join(missing)} is missing"
        yield Check("topics", "failed", what, fix)
    elif not usable:
        fix = "Check the cluster's name, and this user's ACLs (docs/security.md)."
        yield Check("topics", "failed", f"access to every topic of cluster {settings.cluster} is denied", fix)
    else:
        limited = f"; this user's ACLs hide the other {len(denied)}" if denied else ""
        yield from list(_faults(settings, admin, wanted, {name: found[name] for name in usable})) or [
            Check("topics", "ok", f"{len(usable)} topics of cluster {settings.cluster} are in order{limited}")
        ]


def _faults(settings: Settings, admin: AdminClient, wanted: dict[str, Any], found: dict[str, Any]) -> Iterator[Check]:
    for name, topic in found.items():
        if any(partition.leader < 0 for partition in topic.partitions.values()):
            yield Check("topics", "failed", f"{name} has a partition with no leader", "Start every broker.")
    try:
        configs = read_configs(admin, list(found))
    except KafkaException:
        return  # only an operator may read them
    for name, config in configs.items():
        for difference in differences(wanted[name], len(found[name].partitions), config):
            yield Check(
                "topics", "failed", f"{name} is not set up as nodetide needs", f"With Kafka's tools, {difference}."
            )
