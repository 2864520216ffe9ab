"""The agent against real Kafka."""

import contextlib
import signal
import socket
import threading
import time
from itertools import count

import httpx
import pytest

from benchmarks.faults.agent import Agent
from nodetide_agent.node.delivery import disk
from nodetide_agent.node.delivery.connection import Connection
from nodetide_agent.node.delivery.delivery_thread import DeliveryThread
from nodetide_agent.node.delivery.entry import SpoolEntry, seconds_since_boot, this_boot
from nodetide_agent.node.delivery.spool import Spool
from tests.delivery.gate import Gate
from tests.delivery.helpers import Tap, make_topics, sample_json, settings_for
from tests.node.machine import Machine
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port, wait_until
from tests.services.prometheus import promtool


@pytest.fixture
def tap(kafka, cluster):
    make_topics(kafka.address, cluster)
    with Tap(kafka.address, f"nodetide.{cluster}.samples") as tap:
        yield tap


def entry(cluster, seq, waited=0.0, boot=None, **fields):
    return SpoolEntry(
        b"n1", sample_json(cluster, seq=seq, **fields), seconds_since_boot() - waited, boot or this_boot()
    )


def spool_holding(folder, cluster, entries, disk_bytes=2**20):
    with contextlib.closing(Spool(str(folder), cluster, disk_bytes, 0)) as spool:
        for each in entries:
            spool.add(each)


def test_the_command_publishes_refuses_a_second_agent_and_stops(nodetide, kafka, cluster, tap):
    command = ["agent", "--kafka", kafka.address, "--cluster", cluster, "--interval=1", "--spool=spool"]
    agent = nodetide.start(*command, "--node=n1")
    agent.wait_until(tap.read)
    agent.send_signal(signal.SIGUSR1)

    second = nodetide.run(*command, "--node=n2")
    seen = len(tap.read())
    agent.wait_until(lambda: len(tap.read()) > seen + 1)

    assert second.returncode == 1 and "another agent is using the spool" in second.stderr
    assert agent.stop() == 0
    samples = tap.read()
    assert {(sample["key"], sample["node"], sample["epoch"]) for sample in samples} == {
        (b"n1", "n1", samples[0]["epoch"])
    }
    assert sorted({sample["seq"] for sample in samples}) == list(range(max(sample["seq"] for sample in samples) + 1))


def test_the_fresh_sample_goes_first_and_then_the_backlog_oldest_first_at_a_limited_rate(tmp_path, kafka, cluster, tap):
    before_reboot = [entry(cluster, seq, boot=bytes(16)) for seq in range(5)]
    spool_holding(tmp_path, cluster, before_reboot + [entry(cluster, seq, waited=900) for seq in range(5, 30)])

    with contextlib.closing(
        DeliveryThread(settings_for(kafka.address, cluster, agent__interval=1), str(tmp_path))
    ) as delivery:
        delivery.submit(entry(cluster, 30))
        wait_until(lambda: len(tap.read()) >= 31)

    fresh, *backlog = tap.read()
    assert [sample["seq"] for sample in tap.read()] == [30, *range(30)]
    assert fresh["age"] < 60 and fresh["delivery"] == {"backlog": 30}
    assert all(sample["prior_boot"] and "age" not in sample for sample in backlog[:5])
    assert all(900 < sample["age"] < 1000 and "prior_boot" not in sample for sample in backlog[5:])
    # Ten a second, after a first burst of six. Ages are by the agent's own clock, so a slow machine only adds to this.
    assert backlog[-1]["age"] - backlog[6]["age"] > 1.5


def test_a_hung_disk_stops_neither_sampling_nor_delivery(tmp_path, kafka, cluster, tap, monkeypatch, caplog):
    answering, append = threading.Event(), disk.DiskSpool.append
    monkeypatch.setattr(disk.DiskSpool, "append", lambda *arguments: answering.wait() and append(*arguments))

    with contextlib.closing(
        DeliveryThread(settings_for(kafka.address, cluster, agent__interval=1), str(tmp_path))
    ) as delivery:
        seqs = count()
        wait_until(lambda: delivery.submit(entry(cluster, next(seqs))) or len(tap.read()) >= 3)
        assert all(sample["delivery"]["in_memory"] and sample["delivery"]["backlog"] for sample in tap.read())
        assert "is not answering" in caplog.text

        answering.set()
        submitted = set(range(next(seqs)))
        wait_until(lambda: {sample["seq"] for sample in tap.read()} == submitted)


def test_behind_a_broker_that_does_not_answer_samples_wait_on_disk_and_not_in_the_producer(tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr(Connection, "send", lambda _, each, message: sent.append(len(message)))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = settings_for(f"127.0.0.1:{silent.getsockname()[1]}", "hpc")
        with contextlib.closing(DeliveryThread(settings, str(tmp_path))) as delivery:
            for seq in range(10):
                delivery.submit(entry("hpc", seq, padding="x" * 100_000))
                wait_until(
                    lambda seq=seq: sum(path.stat().st_size for path in tmp_path.glob("*/*.spool")) > seq * 101_000
                )

    assert 100_000 < sum(sent) < 400_000


def test_a_sample_too_large_for_kafka_is_counted_and_blocks_nothing(tmp_path, kafka, cluster, tap):
    settings = settings_for(kafka.address, cluster, kafka__properties={"message.max.bytes": 5000})

    with contextlib.closing(DeliveryThread(settings, str(tmp_path))) as delivery:
        delivery.submit(entry(cluster, 0, padding="x" * 6000))
        seqs = count(1)
        wait_until(lambda: delivery.submit(entry(cluster, next(seqs))) or any(map(drained, tap.read())))

    assert next(filter(drained, tap.read()))["delivery"] == {"dropped": 1}


def drained(sample):
    return not sample["delivery"].get("backlog")


def test_drops_reach_the_metrics_and_a_backlog_does_not_pass_for_the_present(nodetide, kafka, cluster, tap):
    spool = nodetide.directory / "spool"
    spool_holding(spool, cluster, [entry(cluster, seq, waited=900, load=[999, 999, 999]) for seq in range(5)])
    (segment,) = spool.glob("*/*.spool")
    segment.write_bytes(segment.read_bytes().replace(b'"seq": 1', b"damaged!").replace(b'"seq": 3', b"damaged!"))
    flags, port = ["--kafka", kafka.address, "--cluster", cluster], free_port()
    serve = nodetide.start("serve", *flags, f"--listen=127.0.0.1:{port}")
    nodetide.start("agent", *flags, "--node=n1", "--interval=1", "--spool", spool)

    def values(word):
        lines = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
        return [float(line.split()[-1]) for line in lines if word in line and 'node="n1"' in line]

    serve.wait_until(lambda: 999 not in values("load1{") and values("dropped") == [2], ignore=httpx.TransportError)
    serve.wait_until(lambda: any(map(drained, tap.read())) and values("load1{"))
    assert 999 not in values("load1{")


def test_a_process_name_that_is_not_utf8_breaks_no_scrape(nodetide, kafka, cluster, tap):
    machine, port = Machine(nodetide.directory / "root"), free_port()
    machine.process(5, b'caf\xe9 "\\\n')
    machine.write("etc", {"passwd": b"ren\xe9:x:1500:1500::/:/bin/sh\n"})
    flags = ["--kafka", kafka.address, "--cluster", cluster]
    serve = nodetide.start("serve", *flags, f"--listen=127.0.0.1:{port}", env={"NODETIDE_SERVE_JOB_METRICS": "10"})
    nodetide.start("agent", *flags, "--node=n1", "--interval=1", env={"NODETIDE_NODE_ROOT": str(machine.root)})

    def scrape():
        text = httpx.get(f"http://127.0.0.1:{port}/metrics").content.decode()
        return text if 'user="ren\ufffd"' in text and '"n1:5"' in text else None

    serve.wait_until(scrape, ignore=httpx.TransportError)
    promtool("check", "metrics", input=scrape())
    assert httpx.get(f"http://127.0.0.1:{port}/api/v1/jobs/n1:5").json()["job"]["name"] == 'caf\ufffd "\\\n'


def test_a_node_whose_clock_is_hours_wrong_and_steps_stays_live(nodetide, kafka, cluster, tap):
    port = free_port()
    serve = nodetide.start("serve", "--kafka", kafka.address, "--cluster", cluster, f"--listen=127.0.0.1:{port}")

    def shows(load):
        lines = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
        return [float(line.split()[-1]) for line in lines if line.startswith("nodetide_node_load1{")] == [load]

    with contextlib.closing(DeliveryThread(settings_for(kafka.address, cluster), str(nodetide.directory))) as delivery:
        for seq, hours in enumerate([5, -7, 0]):
            ts = int((time.time() + 3600 * hours) * 1000)
            delivery.submit(entry(cluster, seq, ts=ts, interval=60, load=[seq + 1, 0, 0]))
            serve.wait_until(lambda seq=seq: shows(seq + 1), ignore=httpx.TransportError)


@pytest.mark.full
def test_an_agent_started_before_its_topics_says_so_and_loses_nothing(nodetide, kafka, cluster):
    agent = nodetide.start("agent", "--kafka", kafka.address, "--cluster", cluster, "--interval=1")
    agent.wait_for_output("run `nodetide topics`")

    make_topics(kafka.address, cluster)

    with Tap(kafka.address, f"nodetide.{cluster}.samples") as tap:
        agent.wait_until(lambda: {0, 1} <= {sample["seq"] for sample in tap.read()})


@pytest.fixture(scope="module")
def gated_kafka(tmp_path_factory):
    """A broker that clients reach only through `gate`, but tests at `.address`."""
    kafka = KafkaCluster(tmp_path_factory.mktemp("gated"), listeners={"GATED": "PLAINTEXT"})
    port, broker = free_port(), kafka.brokers[0]
    kafka.gated_address = f"127.0.0.1:{port}"
    broker.properties["advertised.listeners"] = f"PLAINTEXT://{broker.address},GATED://{kafka.gated_address}"
    with kafka, Gate(port, broker.ports["GATED"]) as kafka.gate:
        yield kafka


@pytest.mark.full
def test_a_full_queue_in_an_outage_clears_by_itself_and_every_sample_is_accounted_for(tmp_path, gated_kafka, cluster):
    make_topics(gated_kafka.address, cluster)
    room_for_ten = 10.5 * len(sample_json(cluster, seq=10)) / 2**20
    limits = {"agent__spool_mib": 0, "agent__spool_memory_mib": room_for_ten, "agent__interval": 1}
    settings = settings_for(
        gated_kafka.gated_address, cluster, kafka__properties={"queue.buffering.max.messages": 10}, **limits
    )
    gated_kafka.gate.shut()
    with (
        Tap(gated_kafka.address, f"nodetide.{cluster}.samples") as tap,
        contextlib.closing(DeliveryThread(settings, str(tmp_path))) as delivery,
    ):
        for seq in range(25):
            delivery.submit(entry(cluster, seq))
            time.sleep(0.02)
        gated_kafka.gate.open()
        delivery.submit(entry(cluster, 25))

        def accounted_for():
            return len({sample["seq"] for sample in tap.read()}) + tap.read()[-1]["delivery"]["dropped"]

        wait_until(lambda: tap.read() and accounted_for() == 26, timeout=90)
        assert tap.read()[0]["seq"] == 25


@pytest.mark.full
def test_a_long_outage_gets_six_attempts_a_minute_at_most_and_loses_nothing(nodetide, gated_kafka, cluster):
    make_topics(gated_kafka.address, cluster)
    gate, agent = gated_kafka.gate, Agent(nodetide, "n1", nodetide.directory / "spool")
    with Tap(gated_kafka.address, f"nodetide.{cluster}.samples") as tap:
        agent.start(gated_kafka.gated_address, cluster)
        agent.process.wait_until(lambda: any(map(drained, tap.read()[1:])))
        gate.attempts.clear()
        gate.shut()
        agent.wait_for_samples(62)
        attempts, taken = gate.attempts[:], agent.ledger()
        gate.open()
        agent.process.wait_until(lambda: {each.seq for each in taken} <= {sample["seq"] for sample in tap.read()}, 60)
        samples = tap.read()

    assert len(attempts) >= 3
    assert all(seventh - first > 60 for first, seventh in zip(attempts, attempts[6:], strict=False)), attempts
    assert f"Kafka at {gated_kafka.gated_address} cannot be reached" in agent.process.output()
    # However long a sample waited, its append time less its age says when it was taken.
    assert all(abs(sample["appended"] - 1000 * sample["age"] - sample["ts"]) < 6000 for sample in samples)


@pytest.mark.full
def test_sigterm_ends_the_agent_while_the_broker_is_frozen_and_loses_nothing(nodetide, gated_kafka, cluster):
    make_topics(gated_kafka.address, cluster)
    broker, agent = gated_kafka.brokers[0], Agent(nodetide, "n1", nodetide.directory / "spool")
    with Tap(gated_kafka.address, f"nodetide.{cluster}.samples") as tap:
        agent.start(gated_kafka.address, cluster)
        agent.process.wait_until(tap.read)
        broker.freeze()
        try:
            agent.wait_for_samples(2)
            assert agent.process.stop(timeout=20) == 0
        finally:
            broker.thaw()
        taken = {(each.epoch, each.seq) for each in agent.ledger()}

        agent.start(gated_kafka.address, cluster)

        agent.process.wait_until(lambda: taken <= {(sample["epoch"], sample["seq"]) for sample in tap.read()})
