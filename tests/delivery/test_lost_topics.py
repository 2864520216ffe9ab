"""The reading roles on a cluster whose topics are missing, denied or resized."""

import time

import httpx
import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)

from nodetide_consumers.streams.feed import Feed
from tests.delivery.helpers import make_topics, publish, sample_json, settings_for
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, open_directory, wait_until
from tests.system.running import get, query, start_serve

AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@pytest.fixture(scope="module")
def guarded():
    """A broker on which all is allowed that a test has not denied."""
    with open_directory("guarded") as directory, KafkaCluster(directory, properties=AUTHORIZER) as broker:
        yield broker


def finish(futures):
    for future in futures.values():
        future.result(60)


def denial(kind, name, pattern, operation):
    return AclBinding(kind, name, pattern, "User:*", "*", operation, AclPermissionType.DENY)


def ready(port):
    return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).status_code == 200


def run_through_a_bad_message(nodetide, brokers, cluster, harm):
    """Start the three roles after `harm`, and return once they have all met an unreadable message."""
    make_topics(brokers, cluster)
    samples, database = f"nodetide.{cluster}.samples", nodetide.directory / "history.db"
    harm()
    env = {"NODETIDE_KAFKA_BROKERS": brokers, "NODETIDE_CLUSTER": cluster}
    port = free_port()
    nodetide.start("sink", f"sqlite:///{database}", env=env)
    nodetide.start("detect", env=env | {"NODETIDE_HEALTH_LISTEN": f"127.0.0.1:{port}"})
    url = start_serve(nodetide, env)
    wait_until(lambda: ready(port), ignore=(httpx.HTTPError,), what="detect to be ready")
    publish(brokers, samples, [(b"n1", sample_json(cluster, interval=60)), (b"n1", b"junk")])
    for role in nodetide.processes:
        role.wait_for_output("cannot write to the rejected topic")
    publish(brokers, samples, [(b"n1", sample_json(cluster, seq=1, interval=60, cpus=7))])
    wait_until(lambda: get(url, "nodes/n1")["node"].get("cpus") == 7, what="the next sample", ignore=(KeyError,))
    time.sleep(3)  # a second attempt to write the rejected message
    assert ready(port)
    assert [role.running for role in nodetide.processes] == [True] * 3
    assert "Traceback" not in nodetide.transcript()
    return database


@pytest.mark.full
def test_without_the_rejected_topic_no_role_stops_and_the_sink_loses_nothing(nodetide, guarded, cluster):
    admin = AdminClient({"bootstrap.servers": guarded.address})

    database = run_through_a_bad_message(
        nodetide, guarded.address, cluster, lambda: finish(admin.delete_topics([f"nodetide.{cluster}.rejected"]))
    )

    make_topics(guarded.address, cluster)
    wait_until(lambda: query(database, "SELECT COUNT(*) FROM node_samples") == [(2,)], 120, "both samples")
    listing = ("rejected", "--kafka", guarded.address, "--cluster", cluster)
    wait_until(lambda: "samples" in nodetide.run(*listing, check=True).stdout, 120, "the rejected message")


def test_with_no_right_to_write_no_role_stops(nodetide, guarded, cluster):
    admin = AdminClient({"bootstrap.servers": guarded.address})
    topics = [f"nodetide.{cluster}.{name}" for name in ("rejected", "state")]
    denials = [denial(ResourceType.TOPIC, name, ResourcePatternType.LITERAL, AclOperation.ALL) for name in topics]

    run_through_a_bad_message(nodetide, guarded.address, cluster, lambda: finish(admin.create_acls(denials)))

    assert "denied access" in nodetide.processes[-1].output()


@pytest.mark.full
@pytest.mark.parametrize("operation", [AclOperation.ALL, AclOperation.READ], ids=lambda operation: operation.name)
def test_serve_works_without_the_findings_topic(nodetide, guarded, cluster, operation):
    make_topics(guarded.address, cluster)
    findings = f"nodetide.{cluster}.findings"
    publish(guarded.address, findings, [(b"any", b"{}")])
    publish(guarded.address, f"nodetide.{cluster}.samples", [(b"n1", sample_json(cluster, interval=60))])
    place = ResourceType.TOPIC, findings, ResourcePatternType.LITERAL
    listing = AclBinding(*place, "User:*", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW)
    admin = AdminClient({"bootstrap.servers": guarded.address})
    finish(admin.create_acls([listing, denial(*place, operation)]))

    url = start_serve(nodetide, {"NODETIDE_KAFKA_BROKERS": guarded.address, "NODETIDE_CLUSTER": cluster})

    assert [node["name"] for node in get(url, "nodes")["items"]] == ["n1"]
    nodetide.processes[-1].wait_for_output("denied access")


def test_every_node_has_an_owner_soon_after_the_samples_topic_grows(kafka, cluster):
    make_topics(kafka.address, cluster)
    nodes = [f"n{number}" for number in range(100)]
    admin = AdminClient({"bootstrap.servers": kafka.address})
    with Feed(settings_for(kafka.address, cluster), "detect", lookback=0) as feed:

        def owns_all(partitions):
            feed.poll()
            return feed.ownership.partition_count == partitions and all(map(feed.ownership.owns, nodes))

        wait_until(lambda: owns_all(12))
        finish(admin.create_partitions([NewPartitions(f"nodetide.{cluster}.samples", 48)]))
        # The client's own default is to look again after five minutes.
        wait_until(lambda: owns_all(48), 100)
