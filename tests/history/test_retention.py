"""Retention and roll-ups on a bad day: wrong clocks, full disks and missing privileges."""

import logging
import shutil
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from benchmarks.faults.disks import fill_disk, small_disk
from nodetide_consumers.sinks import upkeep
from nodetide_consumers.sinks.upkeep import Upkeep
from nodetide_consumers.store import StoreUnavailable, open_store
from nodetide_consumers.store.positions import Progress, StorePosition
from nodetide_consumers.store.retention_clock import TrustedTime
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings.sink import SinkSettings
from tests.history.make import DAY, HOUR, SECOND, part, sample, write
from tests.history.test_sink import bench, count  # noqa: F401
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

NOW = now_ms()
YEAR = 365 * DAY


def store_days(store, *days_ago, roll_up=True):
    """Store one sample with a job and a GPU for each of these days."""
    for days in days_ago:
        start = NOW - days * DAY
        write(store, [sample(0, epoch=f"e{days}", start=start, jobs=[part()], gpus=[Gpu(uuid="g")])])
    if roll_up:
        store.roll_up()


def days_kept(store, table="node_samples"):
    return sorted(round((NOW - taken) / DAY) for (taken,) in store.query(f"SELECT taken FROM {table}"))


def hear_from_the_broker(store, appended):
    store.advance(Progress({}, {("samples", 0): StorePosition("id", 1, 1, appended)}))


def start_a_sink(url, monkeypatch, host_time):
    monkeypatch.setattr(upkeep, "now_ms", lambda: host_time)
    with open_store(url, "c") as store:
        assert Upkeep(store, SinkSettings()).do_due() is None


def test_a_sink_whose_clock_is_years_ahead_removes_only_what_is_due_and_says_so(store, store_url, monkeypatch, caplog):
    store_days(store, 0, 5, 10, 500)
    hear_from_the_broker(store, NOW)
    with caplog.at_level(logging.INFO):
        start_a_sink(store_url, monkeypatch, NOW + 2 * YEAR)
    for table in ("node_samples", "job_samples", "gpu_samples"):
        assert days_kept(store, table) == [0, 5]
    assert days_kept(store, "node_rollups") == days_kept(store, "job_rollups") == [0, 5, 10]
    assert "of node_samples" in caplog.text and "of node_rollups" in caplog.text
    assert "clock is 730d 00h ahead" in caplog.text


def test_nothing_goes_by_one_clock_alone(store, store_url, monkeypatch):
    store_days(store, 0, 10)
    start_a_sink(store_url, monkeypatch, NOW + 2 * YEAR)
    assert days_kept(store) == [0, 10]
    hear_from_the_broker(store, NOW + 2 * YEAR)
    start_a_sink(store_url, monkeypatch, NOW)
    assert days_kept(store) == [0]


def test_a_leap_of_the_sinks_and_the_brokers_clock_together_ages_nothing(store, store_url, monkeypatch):
    store_days(store, 0, 5)
    for time in (NOW, NOW + 2 * YEAR, NOW + 2 * YEAR + HOUR, NOW + 2 * HOUR):
        hear_from_the_broker(store, time)
        start_a_sink(store_url, monkeypatch, time)
        assert days_kept(store) == [0, 5]
    for hours in range(12, 100, 12):
        hear_from_the_broker(store, NOW + hours * HOUR)
        start_a_sink(store_url, monkeypatch, NOW + hours * HOUR)
    assert days_kept(store) == [0]


def test_rows_still_age_while_no_message_comes_and_a_slow_clock_leaves_no_leap():
    idle = TrustedTime(NOW).moved_on(NOW + 3 * DAY, 3 * DAY, NOW)
    assert idle.ago(DAY) == NOW + 2 * DAY
    assert TrustedTime(NOW).moved_on(0, 0, NOW).moved_on(NOW + HOUR, HOUR, NOW + HOUR) == TrustedTime(NOW + HOUR)


def test_a_sample_that_waits_for_its_roll_up_spares_only_itself(store):
    store_days(store, 10, 20)
    store_days(store, 30, roll_up=False)
    store.expire(NOW - 7 * DAY, 0)
    assert days_kept(store) == days_kept(store, "job_samples") == [30]


def test_roll_ups_need_no_right_to_make_temporary_tables(postgres_url):
    name = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE USER {name}; GRANT CREATE ON SCHEMA public TO {name}")
        connection.execute(f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC")
    with open_store(postgres_url.replace("postgres@", f"{name}@"), "c") as store:
        store_days(store, 0)
        assert (count(store, "job_rollups"), count(store, "job_lives"), store.pending_rows()) == (1, 1, 0)


def readiness(sink):
    try:
        return urllib.request.urlopen(f"http://{sink.listen}/readyz").status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_failing_roll_up_stops_no_retention_and_shows_in_readiness_and_doctor(bench, nodetide, postgres_url):  # noqa: F811
    with open_store(postgres_url, bench.cluster) as store, psycopg.connect(postgres_url, autocommit=True) as admin:
        store_days(store, 10)
        store_days(store, 1, roll_up=False)
        hear_from_the_broker(store, NOW)
        admin.execute("ALTER TABLE job_lives RENAME TO away")
        sink = bench.start(postgres_url)
        sink.wait_for_output("roll-ups failed")
        sink.wait_until(lambda: readiness(sink) == 503)
        assert days_kept(store) == [1]
        assert (sink.metric("upkeep_up"), sink.metric("database_up")) == (0, 1)
        doctor = nodetide.run(
            "doctor", "sink", "--store", postgres_url, "--kafka", bench.address, "--cluster", bench.cluster
        )
        assert doctor.returncode == 1 and "job_lives" in doctor.stdout

        admin.execute("ALTER TABLE away RENAME TO job_lives")
        sink.wait_until(lambda: readiness(sink) == 200)
        assert (store.pending_rows(), store.upkeep_error()) == (0, None)


def write_until_full(store):
    """Store samples that are six days old, and then fresh ones. Return how many."""
    jobs = [part(str(number), name="x" * 200) for number in range(8)]
    for seq in range(10_000):
        start = NOW - (6 * DAY if seq < 40 else HOUR)
        try:
            write(store, [sample(seq, f"n{node}", start=start, cluster=store.cluster, jobs=jobs) for node in range(50)])
        except StoreUnavailable:
            return seq * 50
        with suppress(StoreUnavailable):
            store.roll_up()
    raise AssertionError("the disk never filled")


@pytest.fixture(params=["sqlite", "postgresql"])
def small_store(request):
    """The URL of a store on a small disk, and that disk."""
    with open_directory("full") as folder, small_disk(folder / "disk", "32m") as disk:
        if request.param == "sqlite":
            yield f"sqlite:///{disk}/h.db", disk
            return
        with Postgres(folder) as server:
            shutil.chown(disk, (server.directory / "data").owner())
            url = server.create_database()
            with psycopg.connect(url, autocommit=True) as admin:
                admin.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
                admin.execute("CREATE DATABASE on_small TABLESPACE small")
            yield f"{url.rpartition('/')[0]}/on_small", disk


def test_on_a_full_disk_a_shorter_retention_frees_it_and_nothing_is_lost(bench, small_store):  # noqa: F811
    url, disk = small_store
    with open_store(url, bench.cluster) as store:
        hear_from_the_broker(store, NOW)
        assert write_until_full(store) > 2000
    fill_disk(disk)
    bench.send_samples(range(200), nodes=[f"new{node}" for node in range(10)])
    bench.nodetide.env["NODETIDE_SINK_RAW_DAYS"] = "3"
    sink = bench.start(url)
    sink.wait_until(lambda: sink.metric("samples_total") == 2000)
    assert "retention keeps samples from" in sink.output()
    assert sink.metric("rejected_messages_total") == 0


def test_sqlite_can_always_empty_a_disk_that_it_filled(tmp_path):
    with small_disk(tmp_path / "disk", "32m") as disk, open_store(f"sqlite:///{disk}/h.db", "c") as store:
        stored = write_until_full(store)
        # An open reader keeps the write-ahead log from being removed.
        with closing(sqlite3.connect(disk / "h.db")) as reader:
            assert reader.execute("SELECT COUNT(*) FROM node_samples").fetchall() == [(stored,)]
            with pytest.raises(StoreUnavailable, match=r"space|full"):
                write(store, [sample(seq, "large", jobs=[part(name="x" * 4000)]) for seq in range(2000)])
            fill_disk(disk)
            while store.expire(NOW, 0).more:
                pass
            store.roll_up()
            assert store.query("SELECT SUM(samples) FROM node_rollups") == [(stored,)]
            assert write(store, [sample(seq, "new") for seq in range(1000)]).stored == 1000


def bytes_read():
    return int(Path("/proc/thread-self/io").read_text().split()[1])


def test_sqlite_reads_in_proportion_to_what_it_removes(tmp_path):
    url, jobs = f"sqlite:///{tmp_path}/h.db", [part(str(number)) for number in range(4)]
    with open_store(url, "c") as store:
        for node in ("n1", "n2"):
            samples = [sample(seq, node, jobs=jobs, gpus=[Gpu(uuid="g")]) for seq in range(8000)]
            for first in range(0, len(samples), 100):
                write(store, samples[first : first + 100])
        store.roll_up()
    with open_store(url, "c") as store:
        before = bytes_read()
        removed = store.expire(samples[0].ts + 800 * SECOND, 0)
        read = bytes_read() - before
    assert removed.counts == {"rows of node_samples": 160, "rows of job_samples": 640, "rows of gpu_samples": 160}
    assert read < (tmp_path / "h.db").stat().st_size / 20
