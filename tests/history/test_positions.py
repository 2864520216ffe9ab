"""The store and the stream never part ways, whichever of them is restored, replaced or deleted."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from nodetide_consumers.sinks.run import sink_group
from nodetide_consumers.store import StoreUnavailable, migrate, open_store
from nodetide_consumers.store.positions import Progress, StorePosition, StoreWentBack
from nodetide_runtime.transport import transport_for
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import encode
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import JOBS
from tests.history.make import finished
from tests.history.test_sink import Bench, count
from tests.services.postgres import Postgres
from tests.services.processes import find_program, open_directory, run_checked, unprivileged, wait_until

JOBS_0 = "jobs", 0


@pytest.fixture
def bench(kafka, cluster, nodetide):
    return Bench(kafka.address, cluster, nodetide)


def send_runs(bench, numbers):
    for partition in range(3):
        bench.send("jobs", [finished(str(n), cluster=bench.cluster) for n in numbers[partition::3]], partition)


def wait_for(sink, url, cluster, table, rows):
    def stored():
        with open_store(url, cluster, read_only=True) as store:
            return count(store, table)

    sink.wait_until(lambda: stored() == rows, 60, f"{rows} rows in {table}", ignore=StoreUnavailable)


def file_of(url):
    return Path(url.removeprefix("sqlite:///"))


def back_up(url, path):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(file_of(url))) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
    else:
        run_checked([find_program("pg_dump", "postgresql"), "--file", path, url])


def delete(url):
    """Leave an empty database, or no file."""
    if url.startswith("sqlite"):
        file_of(url).unlink()
    else:
        server, _, name = url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
            connection.execute(f"CREATE DATABASE {name}")


def restore(url, path):
    if url.startswith("sqlite"):
        Path(shutil.copy(path, f"{path}.new")).replace(file_of(url))
    else:
        delete(url)
        run_checked([find_program("psql", "postgresql"), "-v", "ON_ERROR_STOP=1", "--file", path, url])


def make_topics_anew(bench):
    admin = AdminClient({"bootstrap.servers": bench.address})
    names = [bench.topic(name) for name in ("samples", "scheduler", "jobs", "findings")]
    for deletion in admin.delete_topics(names).values():
        deletion.result(30)
    wait_until(lambda: not admin.list_topics(timeout=10).topics.keys() & set(names))
    create_topics(Settings(cluster=bench.cluster, kafka=KafkaSettings(brokers=bench.address)))
    return Bench(bench.address, bench.cluster, bench.nodetide)


def test_rows_and_their_position_are_one_transaction(store):
    at_5, at_9 = ({JOBS_0: StorePosition("id", offset, offset, 0)} for offset in (5, 9))
    store.write_runs([finished("1")], Progress({}, at_5))
    with pytest.raises(StoreWentBack, match=r"from offset 9 of jobs\[0\] to 5"):
        store.write_runs([finished("2")], Progress(at_9, {JOBS_0: StorePosition("id", 12, 12, 0)}))
    with pytest.raises(StoreWentBack, match="another topic"):
        store.write_runs([finished("3")], Progress({}, {JOBS_0: StorePosition("other", 12, 12, 0)}))
    assert (store.positions(), store.query("SELECT job FROM runs")) == (at_5, [("1",)])

    store.advance(Progress(at_5, at_9))
    store.advance(Progress({}, at_5))  # from a sink that has since lost the partition
    assert store.positions() == at_9


@pytest.mark.full
def test_a_backup_that_is_restored_under_an_idle_sink_is_filled_again(bench, store_url, cluster, tmp_path):
    send_runs(bench, range(110))
    bench.send_samples(range(10))
    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "runs", 110)
    back_up(store_url, tmp_path / "backup")
    send_runs(bench, range(110, 410))
    bench.send_samples(range(10, 50))
    wait_for(sink, store_url, cluster, "runs", 410)
    wait_for(sink, store_url, cluster, "node_samples", 50)

    restore(store_url, tmp_path / "backup")

    sink.wait_until(lambda: sink.metric("rewinds_total"))
    wait_for(sink, store_url, cluster, "runs", 410)
    wait_for(sink, store_url, cluster, "node_samples", 50)
    assert (sink.metric("missing_samples_total"), sink.metric("expired_messages_total")) == (0, 0)
    assert sink.stop() == 0
    with open_store(store_url, cluster) as store:
        assert store.query("SELECT SUM(samples) FROM job_lives") == [(50,)]


@pytest.mark.full
def test_what_retention_took_since_a_backup_is_counted(bench, store_url, cluster, tmp_path):
    bench.send_samples(range(3), partition=0)
    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "node_samples", 3)
    back_up(store_url, tmp_path / "backup")
    bench.send_samples(range(3, 10), partition=0)
    wait_for(sink, store_url, cluster, "node_samples", 10)
    assert sink.stop() == 0
    admin = AdminClient({"bootstrap.servers": bench.address})
    for deletion in admin.delete_records([TopicPartition(bench.topic("samples"), 0, 8)]).values():
        deletion.result(30)

    restore(store_url, tmp_path / "backup")

    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "node_samples", 5)
    assert sink.metric("expired_messages_total") == 5 and "the store lacks 7 messages" in sink.output()


@pytest.mark.full
def test_a_store_that_is_deleted_under_its_sink_is_made_and_filled_again(bench, store_url, cluster):
    send_runs(bench, range(100))
    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "runs", 100)
    delete(store_url)
    send_runs(bench, range(100, 150))
    sink.wait_for_output("the store has been deleted")
    wait_for(sink, store_url, cluster, "runs", 150)


@pytest.mark.full
def test_two_sinks_fill_a_lagging_replica_that_takes_over(bench, cluster):
    nodes = [f"n{n}" for n in range(30)]
    with open_directory("failover") as directory, Postgres(directory / "primary") as primary:
        url = primary.create_database()
        sinks = [bench.start(url), bench.start(url)]
        bench.send_samples(range(5), nodes)
        wait_for(sinks[0], url, cluster, "node_samples", 150)
        replica = Postgres(directory / "replica")
        replica.port = replica._settings["port"] = primary.port
        copy = [find_program("pg_basebackup", "postgresql"), "--checkpoint=fast", "--no-sync", "--dbname", url]
        run_checked([*copy, "--pgdata", replica.directory / "data"], **unprivileged(replica.directory))
        bench.send_samples(range(5, 20), nodes)
        send_runs(bench, range(60))
        wait_for(sinks[0], url, cluster, "node_samples", 600)
        wait_for(sinks[0], url, cluster, "runs", 60)

        primary.kill()
        bench.send_samples(range(20, 25), nodes)
        with replica:
            wait_for(sinks[0], url, cluster, "node_samples", 750)
            wait_for(sinks[0], url, cluster, "runs", 60)
            assert [sink.metric("missing_samples_total") for sink in sinks] == [0, 0]
            assert [sink.stop() for sink in sinks] == [0, 0]


def test_topics_that_are_made_anew_under_a_frozen_sink_are_read_from_their_start(bench, store_url, cluster):
    send_runs(bench, range(300))
    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "runs", 300)
    sink.freeze()
    send_runs(make_topics_anew(bench), range(300, 800))
    sink.thaw()
    wait_for(sink, store_url, cluster, "runs", 800)
    assert f"topic {bench.topic('jobs')} was deleted and made anew" in sink.output()
    assert (sink.metric("recreated_topics_total"), sink.metric("expired_messages_total")) == (1, 0)


@pytest.mark.full
def test_what_a_deleted_topic_took_with_it_is_counted(bench, postgres_server, postgres_url, cluster):
    bench.send_samples(range(5), partition=0)
    sink = bench.start(postgres_url)
    wait_for(sink, postgres_url, cluster, "node_samples", 5)
    postgres_server.kill()
    sink.wait_until(lambda: sink.metric("database_up") == 0)
    bench.send_samples(range(5, 12), partition=0)
    time.sleep(4)  # for the sink to see them
    make_topics_anew(bench).send_samples(range(12, 15), partition=0)
    sink.wait_for_output("there is a new topic")
    postgres_server.start()
    wait_for(sink, postgres_url, cluster, "node_samples", 8)
    assert sink.metric("expired_messages_total") == 7 and "7 are known to be" in sink.output()


@pytest.mark.full
def test_a_migrated_store_starts_from_its_groups_offsets_but_only_once(
    bench, store_url, cluster, tmp_path, monkeypatch
):
    with monkeypatch.context() as first_release:
        first_release.setattr(migrate, "MIGRATIONS", migrate.MIGRATIONS[:1])
        with open_store(store_url, cluster) as store:
            group = sink_group(cluster, store.id)
    back_up(store_url, tmp_path / "backup")
    bench.send_samples(range(10), partition=0)
    with closing(bench.consumer(group)) as old_sink:
        old_sink.commit(offsets=[TopicPartition(bench.topic("samples"), 0, 6)], asynchronous=False)

    sink = bench.start(store_url)
    with open_store(store_url, cluster, read_only=True) as store:
        sink.wait_until(lambda: bench.committed(store, "samples") == 10)
        assert store.query("SELECT seq FROM node_samples ORDER BY seq") == [(6,), (7,), (8,), (9,)]

    # The group's offsets are now ahead of a backup from before the upgrade.
    restore(store_url, tmp_path / "backup")
    wait_for(sink, store_url, cluster, "node_samples", 10)


def test_on_the_local_log_a_restore_and_a_new_log_are_both_noticed(nodetide, local_settings, cluster, tmp_path):
    def send(numbers):
        with closing(transport_for(local_settings, "test").producer()) as producer:
            producer.deliver(JOBS, [("k", encode(finished(str(n), cluster=cluster))) for n in numbers])

    url, log = f"sqlite:///{tmp_path}/h.db", Path(local_settings.local_log.file)
    send(range(10))
    sink = nodetide.start("sink", url, "--cluster", cluster, env={"NODETIDE_LOCAL_LOG_FILE": log})
    wait_for(sink, url, cluster, "runs", 10)
    back_up(url, tmp_path / "backup")
    send(range(10, 30))
    wait_for(sink, url, cluster, "runs", 30)
    restore(url, tmp_path / "backup")
    sink.wait_for_output("the store has gone back")
    wait_for(sink, url, cluster, "runs", 30)

    sink.freeze()
    for suffix in ("", "-wal", "-shm"):
        Path(f"{log}{suffix}").unlink(missing_ok=True)
    transport_for(local_settings, "test").create_topics()
    send(range(30, 80))
    sink.thaw()
    wait_for(sink, url, cluster, "runs", 80)


@pytest.mark.full
def test_the_documented_ways_to_restore_work_under_a_sink(bench, store_url, cluster, tmp_path):
    def run_documented(step):
        kind = ("sqlite3",) if store_url.startswith("sqlite") else ("pg_dump", "dropdb")
        manual = (Path(__file__).parents[2] / "docs/history.md").read_text().splitlines()
        line = [line for line in manual if line.startswith(kind)][step]
        url = urlsplit(store_url)
        env = os.environ | {"PGHOST": "127.0.0.1", "PGPORT": str(url.port), "PGUSER": "postgres"}
        line = line if store_url.startswith("sqlite") else line.replace(" history ", f" {url.path[1:]} ")
        run_checked(["sh", "-c", line], cwd=tmp_path, env=env)

    find_program("sqlite3", "sqlite3")
    bench.send_samples(range(10))
    sink = bench.start(store_url)
    wait_for(sink, store_url, cluster, "node_samples", 10)
    run_documented(0)
    bench.send_samples(range(10, 30))
    wait_for(sink, store_url, cluster, "node_samples", 30)
    run_documented(1)
    sink.wait_until(lambda: sink.metric("rewinds_total"))
    wait_for(sink, store_url, cluster, "node_samples", 30)


def test_a_reader_follows_a_sqlite_file_that_is_replaced(tmp_path):
    url = f"sqlite:///{tmp_path}/h.db"
    with open_store(url, "c") as writer, open_store(url, "c", read_only=True) as reader:
        writer.write_runs([finished("1")])
        back_up(url, tmp_path / "backup")
        writer.write_runs([finished(str(n)) for n in range(2, 500)])
        assert count(reader, "runs") == 499
        restore(url, tmp_path / "backup")
        writer.write_runs([finished("new")])
        assert reader.query("SELECT job FROM runs ORDER BY job") == [("1",), ("new",)]
        assert reader.query("PRAGMA integrity_check") == [("ok",)]
