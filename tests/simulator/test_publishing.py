"""The simulator on real Kafka, and on the local log."""

import json
import threading
import time
from collections import Counter
from itertools import pairwise

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet
from nodetide_agent.simulator.run import run_simulator
from nodetide_consumers.client import topic_reader
from nodetide_runtime.transport import transport_for
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.local_log import LocalLogSettings
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.topics import SAMPLES
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, wait_until


def read_topic(address, topic):
    """Return (broker's time, key, value) for all that a topic holds."""
    consumer = Consumer(
        {"bootstrap.servers": address, "group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False}
    )
    partitions = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
    records = []
    while partitions:
        message = consumer.poll(60)
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF
            partitions.discard(message.partition())
        else:
            records.append((message.timestamp()[1], message.key().decode(), json.loads(message.value())))
    consumer.close()
    return records


def in_memory(seconds, **settings):
    fleet = Fleet(SimulateSettings(**settings))
    return fleet, [message for _, message in fleet.messages(seconds)]


@pytest.fixture
def log(tmp_path):
    settings = Settings(cluster="sim-default", local_log=LocalLogSettings(file=str(tmp_path / "log.db")))
    transport_for(settings, "test").create_topics()
    return settings


def logged_samples(settings):
    messages = topic_reader.read_topic(transport_for(settings, "test"), SAMPLES, since=0)
    return [(message.appended, message.key, json.loads(message.value)) for message in messages]


def test_the_command_replays_the_past_with_its_truth(nodetide, kafka, cluster, tmp_path):
    truth = tmp_path / "truth.jsonl"
    began = time.time()
    flags = f"--kafka {kafka.address} --cluster {cluster} --nodes 8 --seed 5 --fault-rate 50 --past 9000 --duration 900"
    result = nodetide.run("simulate", *flags.split(), "--separate-batches", "--truth", str(truth))
    assert result.returncode == 0, result.stderr

    fleet, expected = in_memory(900, nodes=8, seed=5, fault_rate=50)
    samples, parts, runs = (
        read_topic(kafka.address, f"nodetide.sim-{cluster}.{name}") for name in ("samples", "scheduler", "jobs")
    )
    assert Counter(map(type, expected)) == {Sample: len(samples), Snapshot: len(parts), FinishedRun: len(runs)}
    assert all(key == sample["node"] and sample["cluster"] == f"sim-{cluster}" for _, key, sample in samples)
    parts.sort(key=lambda record: record[2]["snapshot"])  # a topic that has just been made may take the first one late
    assert [part["snapshot"] for _, _, part in parts] == list(range(30))
    # The broker's time less the age puts each message back in the past, about where its own clock has it.
    assert 0 <= parts[0][2]["content"]["ts"] / 1000 - (began - 9000) < 120
    assert all(abs(appended - part["age"] * 1000 - part["content"]["ts"]) < 15_000 for appended, _, part in parts)
    assert all(sample["age"] > 8000 for _, _, sample in samples)

    faults = [json.loads(line) for line in truth.read_text().splitlines()]
    assert [(fault["kind"], fault["nodes"]) for fault in faults] == [(it.kind, it.nodes) for it in fleet.faults] != []


def test_real_time_sends_nothing_early_and_stops_on_a_signal(nodetide, log):
    arguments = ("simulate", "--nodes", "3", "--interval", "1")
    process = nodetide.start(*arguments, env={"NODETIDE_LOCAL_LOG_FILE": log.local_log.file})
    process.wait_for_output("simulating 3 nodes as cluster sim-default")
    process.wait_until(lambda: len(logged_samples(log)) >= 6)
    assert process.stop() == 0
    samples = logged_samples(log)
    assert all(sample["ts"] < sent + 200 for sent, _, sample in samples)
    assert "published" in process.output()


def test_pace_is_called_between_bounded_bursts(log):
    def stored():
        return sum(len(json.dumps(value, separators=",:")) for _, _, value in logged_samples(log))

    sizes = [0]
    simulate = SimulateSettings(nodes=20, past=3600, duration=250)
    run_simulator(replace(log, simulate=simulate), threading.Event(), lambda: sizes.append(stored()))
    assert len(sizes) > 3 and sizes[-1] == stored()
    assert max(after - before for before, after in pairwise(sizes)) < 2**20


def test_speed_limits_the_catching_up(log):
    simulate = SimulateSettings(nodes=1, past=3600, duration=101, speed=100)
    began = time.time()
    run_simulator(replace(log, simulate=simulate), threading.Event())
    samples = logged_samples(log)
    assert len(samples) == 11
    assert all(sent + 1 >= began * 1000 + sample["seq"] * 100 for sent, _, sample in samples)


def test_it_waits_for_a_missing_broker_and_can_be_stopped(caplog):
    stop = threading.Event()
    settings = Settings(kafka=KafkaSettings(brokers=f"127.0.0.1:{free_port()}"))
    thread = threading.Thread(target=run_simulator, args=(settings, stop), daemon=True)
    thread.start()
    wait_until(lambda: "still trying for cluster sim-default" in caplog.text)
    stop.set()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.full
def test_a_broker_outage_loses_nothing(nodetide, tmp_path):
    with KafkaCluster(tmp_path) as kafka:
        flags = f"--kafka {kafka.address} --nodes 5 --fault-rate 0 --past 9000 --duration 600 --speed 100"
        process = nodetide.start("simulate", *flags.split())
        process.wait_for_output("simulating")
        kafka.brokers[0].kill()
        process.wait_for_output("still trying for cluster")
        kafka.brokers[0].restart()
        assert process.wait() == 0
        samples = read_topic(kafka.address, "nodetide.sim-default.samples")
    assert len({(sample["node"], sample["ts"]) for _, _, sample in samples}) == 5 * 60


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--nodes", "0"], {}, "simulate.nodes"),
        ([], {"NODETIDE_SIMULATE_FAULTS": "idle"}, "no fault 'idle'"),
        (["--truth", "missing/truth.jsonl"], {}, "cannot write the truth file"),
    ],
)
def test_bad_input_names_its_cause(nodetide, log, flags, env, message):
    result = nodetide.run("simulate", *flags, env={"NODETIDE_LOCAL_LOG_FILE": log.local_log.file, **env})
    assert result.returncode == 1
    assert message in result.stderr
