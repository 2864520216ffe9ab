"""The sink against real Kafka."""

import os
import threading
import urllib.request
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from nodetide_consumers.sinks.run import run_sink, sink_group
from nodetide_consumers.sinks.writer import Writer
from nodetide_consumers.store import open_store
from nodetide_runtime.transport import transport_for
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.scheduler import SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import SAMPLES
from tests.history.make import finding, finished, job, part, sample, snapshot
from tests.history.test_bi_table import mysql
from tests.history.test_monster import sql
from tests.services.processes import free_port, wait_until


class Bench:
    """One cluster's topics, and the sinks that read them."""

    def __init__(self, address, cluster, nodetide):
        self.address, self.cluster, self.nodetide = address, cluster, nodetide
        self.producer = Producer({"bootstrap.servers": address})
        create_topics(Settings(cluster=cluster, kafka=KafkaSettings(brokers=address)))

    def topic(self, name):
        return f"nodetide.{self.cluster}.{name}"

    def send(self, topic, messages, partition=None):
        for message in messages:
            value = message if isinstance(message, bytes) else encode(message)
            where = {"key": getattr(message, "node", "key")} if partition is None else {"partition": partition}
            self.producer.produce(self.topic(topic), value, **where)
        assert self.producer.flush(60) == 0

    def send_samples(self, seqs, nodes=("n1",), partition=None):
        samples = [sample(seq, node, cluster=self.cluster, jobs=[part()]) for seq in seqs for node in nodes]
        self.send("samples", samples, partition)

    def start(self, url, *flags, **properties):
        listen = f"127.0.0.1:{free_port()}"
        config = self.nodetide.directory / f"{listen}.toml"
        lines = "".join(f'"{name.replace("_", ".")}" = {value}\n' for name, value in properties.items())
        config.write_text(f'health_listen = "{listen}"\n[kafka.properties]\n"heartbeat.interval.ms" = 500\n{lines}')
        common = ["--kafka", self.address, "--cluster", self.cluster, "--config", config]
        sink = self.nodetide.start("sink", url, *flags, *common)
        sink.wait_for_output("reading")
        sink.listen, sink.metric = listen, lambda name: metric(listen, name)
        return sink

    def consumer(self, group):
        return Consumer({"bootstrap.servers": self.address, "group.id": group, "enable.auto.commit": False})

    def committed(self, store, topic):
        consumer = self.consumer(sink_group(self.cluster, store.id))
        offset = consumer.committed([TopicPartition(self.topic(topic), 0)], 30)[0].offset
        consumer.close()
        return offset

    def rejected(self, count):
        consumer = self.consumer("unused")
        consumer.assign([TopicPartition(self.topic("rejected"), 0, 0)])
        messages = consumer.consume(count, 60)
        consumer.close()
        return [MessageDecoder(Rejected).decode(message.value()) for message in messages]


def metric(listen, name):
    with urllib.request.urlopen(f"http://{listen}/metrics") as response:
        lines = response.read().decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"nodetide_sink_{name}{{"))


def count(store, table="node_samples"):
    return store.query(f"SELECT COUNT(*) FROM {table}")[0][0]


@pytest.fixture
def bench(kafka, cluster, nodetide):
    return Bench(kafka.address, cluster, nodetide)


@pytest.fixture
def sqlite(tmp_path, cluster):
    url = f"sqlite:///{tmp_path}/h.db"
    with open_store(url, cluster) as store:
        yield SimpleNamespace(url=url, store=store)


def test_every_topic_is_stored_and_junk_stops_nothing(bench, sqlite, postgres_url, cluster):
    too_long_for_an_index = finding(os.urandom(2000).hex(), cluster=cluster)
    bench.send_samples([0, 1, 1], partition=0)
    bench.send("samples", [b"junk", sample(2, cluster="another")], partition=0)
    bench.send_samples([4], partition=0)
    bench.send("jobs", [finished(cluster=cluster)])
    bench.send("findings", [too_long_for_an_index, finding(cluster=cluster)])

    # Each store has a group of its own, so both get everything.
    for url, refused in ((sqlite.url, 0), (postgres_url, 1)):
        sink = bench.start(url)
        with open_store(url, cluster, read_only=True) as store:
            sink.wait_until(lambda store=store: bench.committed(store, "samples") == 6)
            sink.wait_until(
                lambda store=store, n=2 - refused: (count(store, "runs"), count(store, "findings")) == (1, n)
            )
            sink.wait_until(lambda sink=sink, n=2 + refused: sink.metric("rejected_messages_total") == n)
            assert store.query("SELECT seq FROM job_samples ORDER BY seq") == [(0,), (1,), (4,)]
        assert [sink.metric(f"{name}_total") for name in ("samples", "duplicate_samples", "missing_samples")] == [
            3,
            1,
            2,
        ]
        assert sink.stop() == 0
        assert "gap: 2 samples of node 'n1'" in sink.output()
    reasons = " ".join(rejected.reason for rejected in bench.rejected(5))
    assert "JSON is malformed" in reasons and "'another'" in reasons and "PostgreSQL refused" in reasons


def test_a_sink_that_would_reject_most_messages_stops_and_leaves_them_in_their_topic(bench, sqlite, cluster):
    from_a_later_release = [b'{"v": 2}'] * 300
    bench.send_samples(range(10), partition=0)
    bench.send("samples", from_a_later_release, partition=0)
    sink = bench.start(sqlite.url)
    sink.wait_until(lambda: bench.committed(sqlite.store, "samples") == 310)

    bench.send("samples", from_a_later_release, partition=0)
    common = ("sink", sqlite.url, "--kafka", bench.address, "--cluster", cluster)
    for attempt in (lambda: sink, lambda: bench.nodetide.start(*common)):
        assert (process := attempt()).wait(60) == 1
        assert "of the last 6" in process.output() and "has version 2" in process.output()
        assert bench.committed(sqlite.store, "samples") == 10

    sink = bench.nodetide.start(*common, env={"NODETIDE_SINK_MAX_REJECTED_SHARE": 1})
    sink.wait_until(lambda: bench.committed(sqlite.store, "samples") == 610)


def test_offsets_move_only_between_snapshots(bench, sqlite, cluster):
    def parts(number):
        common = {"v": 1, "cluster": cluster, "poller": "p", "snapshot": number, "parts": 2}
        return [SnapshotPart(**common, part=n, content=snapshot([job(f"{number}{n}")])) for n in range(2)]

    bench.send("scheduler", [*parts(1), parts(2)[0]])
    sink = bench.start(sqlite.url)
    sink.wait_until(lambda: count(sqlite.store, "runs") == 2)
    assert sink.stop() == 0
    assert bench.committed(sqlite.store, "scheduler") == 2

    bench.send("scheduler", parts(2)[1:])
    bench.start(sqlite.url).wait_until(lambda: bench.committed(sqlite.store, "scheduler") == 4)
    assert sqlite.store.query("SELECT job FROM runs WHERE ended IS NULL ORDER BY job") == [("20",), ("21",)]


@pytest.mark.full
def test_a_sink_keeps_its_place_while_the_database_is_away(bench, postgres_server, postgres_url, cluster):
    store = open_store(postgres_url, cluster)
    sink = bench.start(postgres_url, session_timeout_ms=4000, max_poll_interval_ms=4000)
    bench.send_samples(range(10), partition=0)
    sink.wait_until(lambda: bench.committed(store, "samples") == 10)

    postgres_server.kill()
    bench.send_samples(range(10, 15_000), partition=0)  # more than it will hold, so it has to pause
    sink.wait_until(lambda: sink.metric("write_errors_total") >= 8)  # which takes longer than the poll interval
    assert (bench.committed(store, "samples"), sink.metric("database_up")) == (10, 0)
    postgres_server.start()
    sink.wait_until(lambda: bench.committed(store, "samples") == 15_000)
    assert (count(store), sink.metric("missing_samples_total"), sink.metric("expired_messages_total")) == (15_000, 0, 0)
    assert sink.output().count("reading") == 1, "it left its group"

    postgres_server.kill()
    bench.send_samples([15_000], partition=0)
    sink.wait_until(lambda: sink.metric("database_up") == 0)
    assert sink.stop() == 0
    assert bench.committed(store, "samples") == 15_000
    store.close()


@pytest.mark.full
def test_sinks_come_and_go_with_no_duplicate_and_no_hole(bench, postgres_url, cluster):
    nodes = [f"n{n}" for n in range(40)]
    sent = 0

    def sending_until(condition):
        def step():
            nonlocal sent
            bench.send_samples([sent], nodes)
            sent += 1
            return condition()

        wait_until(step)

    first = bench.start(postgres_url, session_timeout_ms=3000)
    sending_until(lambda: first.metric("samples_total"))
    second = bench.start(postgres_url, session_timeout_ms=3000)
    sending_until(lambda: second.metric("samples_total"))
    first.freeze()
    with open_store(postgres_url, cluster) as store:
        sending_until(lambda: "reading 19" in second.output())
        first.thaw()
        sending_until(lambda: first.output().count("reading") > 1)
        second.kill()
        first.wait_until(lambda: count(store) == sent * len(nodes))
        store.roll_up()
        wait_until(lambda: store.pending_rows() == 0)
        assert count(store, "(SELECT DISTINCT node, seq FROM job_samples) AS s") == count(store, "job_samples")
        assert store.query("SELECT SUM(samples) FROM job_lives") == [(sent * len(nodes),)]
    assert "gap" not in first.output() + second.output() and "retention" not in first.output() + second.output()


def test_retention_passing_the_offset_is_counted(bench, sqlite):
    bench.send_samples(range(3), partition=0)
    sink = bench.start(sqlite.url)
    sink.wait_until(lambda: count(sqlite.store) == 3)
    sink.stop()
    bench.send_samples(range(3, 10), partition=0)
    admin = AdminClient({"bootstrap.servers": bench.address})
    for deletion in admin.delete_records([TopicPartition(bench.topic("samples"), 0, 8)]).values():
        deletion.result(30)

    sink = bench.start(sqlite.url)
    sink.wait_until(lambda: count(sqlite.store) == 5)
    assert sink.metric("expired_messages_total") == 5
    assert "retention removed 5 messages" in sink.output()


def test_a_backlog_of_large_snapshots_is_decoded_one_at_a_time(bench, sqlite, cluster, monkeypatch):
    jobs = [job(str(number), "pending", start=None) for number in range(6000)]
    for number in range(8):
        bench.send("scheduler", split_snapshot(snapshot(jobs, ts=now_ms()), cluster, "poller", number))
    batches, submit = [], Writer.submit
    monkeypatch.setattr(Writer, "submit", lambda self, batch: batches.append(len(batch.records)) or submit(self, batch))
    settings = Settings(cluster=cluster, store=sqlite.url, kafka=KafkaSettings(brokers=bench.address))
    stop = threading.Event()
    thread = threading.Thread(target=run_sink, args=(settings, stop))
    thread.start()
    try:
        wait_until(lambda: sum(batches) == 8, 120, "every snapshot")
    finally:
        stop.set()
        thread.join()
    assert max(batches) == 1


def test_it_runs_in_a_thread_on_the_local_log(sqlite, cluster, local_settings):
    producer = transport_for(local_settings, "test").producer()
    stop = threading.Event()
    thread = threading.Thread(target=run_sink, args=(replace(local_settings, store=sqlite.url), stop))
    thread.start()
    try:
        producer.deliver(SAMPLES, [("n1", encode(sample(0, cluster=cluster, jobs=[part()])))])
        wait_until(lambda: count(sqlite.store) == 1)
    finally:
        stop.set()
        thread.join()
    wait_until(lambda: count(sqlite.store, "job_lives") == 1)


@pytest.mark.full
def test_the_monster_and_bi_sinks_from_the_command(bench, postgres_url, mariadb_url, cluster):
    bench.send("jobs", [finished(cluster=cluster)] * 2)
    monster, bi = bench.start(postgres_url, "--monster"), bench.start(mariadb_url)
    monster.wait_until(lambda: sql(postgres_url, "SELECT job_id, job_state FROM slurm.jobs") == [(7, "COMPLETED")])
    bi.wait_until(lambda: mysql(mariadb_url, "SELECT id_job, time_used FROM job_table") == [(7, 3600)])
    assert (monster.stop(), bi.stop()) == (0, 0)
    assert "tester-password" not in bi.output()
