"""`nodetide topics` and `nodetide rejected`, against real Kafka."""

import base64
import json
import time

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from nodetide_runtime.transport.kafka.topics import risks
from tests.delivery.helpers import Tap, make_topics, publish, sample_json
from tests.services.processes import wait_until


def test_topics_are_created_once_with_the_brokers_clock(nodetide, kafka, cluster):
    first = nodetide.run("topics", "--kafka", kafka.address, "--cluster", cluster, check=True)
    again = nodetide.run("topics", "--kafka", kafka.address, "--cluster", cluster, check=True)

    assert (first.stdout.count("created"), again.stdout.count("exists"), again.stderr) == (8, 8, "")
    admin = AdminClient({"bootstrap.servers": kafka.address})
    expected = {"samples": 12, "scheduler": 1, "jobs": 3, "state": 12, "findings": 3, "silences": 1, "rejected": 1}
    topics = admin.list_topics(timeout=60).topics
    assert {name: len(topics[f"nodetide.{cluster}.{name}"].partitions) for name in expected} == expected
    (future,) = admin.describe_configs([ConfigResource("topic", f"nodetide.{cluster}.samples")]).values()
    config = {name: entry.value for name, entry in future.result().items()}
    assert (config["message.timestamp.type"], config["retention.ms"]) == ("LogAppendTime", "259200000")


def test_topics_says_how_existing_ones_differ_and_still_makes_the_rest(nodetide, kafka, cluster):
    admin = AdminClient({"bootstrap.servers": kafka.address})
    by_hand = [
        NewTopic(f"nodetide.{cluster}.samples", 2, 1, config={"cleanup.policy": "compact"}),
        NewTopic(
            f"nodetide.{cluster}.jobs", 1, 1, config={"message.timestamp.type": "LogAppendTime", "retention.ms": "9"}
        ),
    ]
    for future in admin.create_topics(by_hand).values():
        future.result()

    result = nodetide.run("topics", "--kafka", kafka.address, "--cluster", cluster)

    assert (result.returncode, result.stdout.count("created")) == (1, 6)
    assert "samples: set message.timestamp.type=LogAppendTime" in result.stderr
    assert "samples: set cleanup.policy=delete" in result.stderr
    assert ".jobs" not in result.stderr


@pytest.mark.parametrize(
    ("replicas", "brokers", "in_sync", "warned"), [(1, 1, 1, 0), (1, 3, 1, 1), (3, 3, 1, 1), (3, 5, 2, 0)]
)
def test_replication_that_could_lose_messages_is_pointed_out(replicas, brokers, in_sync, warned):
    assert len(list(risks(replicas, brokers, {"min.insync.replicas": str(in_sync)}))) == warned


def test_replay_sends_each_readable_message_once_with_its_true_age(nodetide, kafka, cluster):
    make_topics(kafka.address, cluster)
    samples, an_hour_ago = f"nodetide.{cluster}.samples", int(time.time() * 1000) - 3_600_000

    def rejection(offset, value, reader="sink", topic=samples, reason="an older release could not read it"):
        origin = {"topic": topic, "partition": 0, "offset": offset, "appended": an_hour_ago}
        body = {"reader": reader, "reason": reason, "value": base64.b64encode(value).decode()}
        return b"n1", json.dumps({"v": 1, "cluster": cluster, **origin, **body}).encode()

    good = sample_json(cluster, ts=42, age=100, delivery={"dropped": 9}, from_a_newer_agent=[1])
    rejections = [
        rejection(0, good),
        rejection(0, good, reader="serve"),
        rejection(1, b"junk", reason="\x1b[2Jbad"),
        rejection(2, good, topic="nodetide.other.samples"),
        (None, b"not even a rejection"),
    ]
    publish(kafka.address, f"nodetide.{cluster}.rejected", rejections)

    def rejected(*flags):
        return nodetide.run("rejected", "--kafka", kafka.address, "--cluster", cluster, *flags, check=True).stdout

    listing = rejected()
    assert [line.split()[1] for line in listing.splitlines()] == ["replayable", "unreadable", "unreadable"]
    assert "sink,serve: an older release" in listing and "\x1b" not in listing
    assert rejected("--replay") == "Replayed 1; 0 replayed before; 2 still unreadable.\n"
    assert rejected("--replay") == "Replayed 0; 1 replayed before; 2 still unreadable.\n"
    with Tap(kafka.address, samples) as tap:
        (sample,) = wait_until(tap.read)
    assert abs(sample["appended"] - 1000 * sample["age"] - (an_hour_ago - 100_000)) < 10_000
    assert (sample["key"], sample["ts"], sample["from_a_newer_agent"]) == (b"n1", 42, [1])
    assert "delivery" not in sample


def test_a_large_fleet_gets_more_partitions_for_its_samples_and_its_state(nodetide, kafka, cluster):
    nodetide.run("topics", "--kafka", kafka.address, "--cluster", cluster, "--partitions", "16", check=True)

    known = AdminClient({"bootstrap.servers": kafka.address}).list_topics(timeout=30).topics
    counts = [len(known[f"nodetide.{cluster}.{name}"].partitions) for name in ("samples", "state", "scheduler")]
    assert counts == [16, 16, 1]
