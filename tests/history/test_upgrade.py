"""Upgrading the tables while sinks and readers are using them."""

import threading
from contextlib import closing

import pytest

from nodetide_consumers.store import DataRefused, StoreUnavailable, migrate, open_database, open_store
from nodetide_schemas.errors import NodetideError
from tests.history.make import DAY, T0, finding, finished, job, part, sample, snapshot, write
from tests.history.test_sink import Bench, count
from tests.services.command import Nodetide
from tests.services.release import first_release_path


def add_a_column(url, version=None):
    with closing(open_database(url)) as db, db.transaction():
        db.execute("ALTER TABLE job_samples ADD COLUMN added BIGINT")
        db.execute("UPDATE nodetide_store SET version = COALESCE(?, version)", (version,))


def test_a_column_that_a_site_adds_stops_nothing(store, store_url):
    write(store, [sample(0, jobs=[part(mem=1)])])
    add_a_column(store_url)
    write(store, [sample(1, jobs=[part(mem=2)])])
    assert store.query("SELECT mem, added FROM job_samples ORDER BY seq") == [(1, None), (2, None)]


def test_no_write_touches_tables_that_have_become_newer(store, store_url):
    write(store, [sample(0, jobs=[part()])])
    add_a_column(store_url, version=99)
    for attempt in (
        lambda: write(store, [sample(1, jobs=[part()])]),
        lambda: store.write_snapshot(snapshot([job()]), T0),
        lambda: store.write_runs([finished()]),
        lambda: store.write_findings([finding()]),
        store.roll_up,
        lambda: store.expire(T0 + 9 * DAY, T0 + 9 * DAY),
    ):
        with pytest.raises(NodetideError, match=r"version 99.*upgrade nodetide") as caught:
            attempt()
        assert not isinstance(caught.value, DataRefused | StoreUnavailable)
    assert [count(store, table) for table in ("job_samples", "runs", "findings", "job_lives")] == [1, 0, 0, 0]


def test_an_upgrade_waits_for_a_write_that_has_checked_the_version(store, store_url, monkeypatch):
    upgrade = threading.Thread(target=lambda: open_store(store_url, "c").close())
    with closing(open_database(store_url)) as db, migrate.write_transaction(db):
        monkeypatch.setattr(migrate, "MIGRATIONS", (*migrate.MIGRATIONS, "next.sql"))
        monkeypatch.setattr(migrate, "read_script", lambda name: "ALTER TABLE runs ADD COLUMN added TEXT;\n")
        upgrade.start()
        upgrade.join(0.5)
        assert upgrade.is_alive()
    upgrade.join()
    assert "added" in store.columns("runs")


def test_a_reader_may_read_the_tables_that_an_upgrade_adds(postgres_url, monkeypatch):
    with monkeypatch.context() as first_release:
        first_release.setattr(migrate, "MIGRATIONS", migrate.MIGRATIONS[:1])
        open_store(postgres_url, "c").close()
    with closing(open_database(postgres_url)) as db, db.transaction():
        db.execute('CREATE ROLE "Early" LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO "Early"')
    open_store(postgres_url, "c").close()
    with open_store(postgres_url.replace("postgres@", "Early@"), "c", read_only=True) as reader:
        assert count(reader, "node_hosts") == 0


def test_a_sink_stops_when_the_tables_become_newer(kafka, cluster, nodetide, store_url):
    bench = Bench(kafka.address, cluster, nodetide)
    sink = bench.start(store_url)
    with open_store(store_url, cluster, read_only=True) as store:
        bench.send_samples([0], partition=0)
        sink.wait_until(lambda: bench.committed(store, "samples") == 1)
        add_a_column(store_url, version=99)
        bench.send_samples([1], partition=0)
        assert sink.wait(60) == 1
        assert "version 99" in sink.output() and "Traceback" not in sink.output()
        assert (bench.committed(store, "samples"), count(store)) == (1, 1)


@pytest.fixture
def first_release(tmp_path):
    """Runs the commands of 0.1.0, from git's history."""
    with Nodetide(tmp_path / "first-release") as command:
        command.env["PYTHONPATH"] = first_release_path(tmp_path / "source")
        yield command


@pytest.mark.full
def test_a_running_sink_of_0_1_0_pauses_and_loses_nothing(kafka, cluster, nodetide, first_release, store_url):
    bench = Bench(kafka.address, cluster, nodetide)
    old = Bench(kafka.address, cluster, first_release).start(store_url)
    with open_store(store_url, cluster, read_only=True) as store:
        bench.send_samples(range(3), partition=0)
        old.wait_until(lambda: bench.committed(store, "samples") == 3)
        assert store.query("SELECT version FROM nodetide_store") == [(1,)]

        open_store(store_url, cluster).close()
        bench.send_samples(range(3, 6), partition=0)
        old.wait_until(lambda: old.metric("write_errors_total") >= 3)
        assert (old.metric("rejected_messages_total"), old.metric("database_up")) == (0, 0)
        assert store_url.startswith("sqlite") or "upgrade_nodetide" in old.output()
        old.stop()
        assert (bench.committed(store, "samples"), count(store, "job_samples")) == (3, 3)

        new = bench.start(store_url)
        new.wait_until(lambda: bench.committed(store, "samples") == 6)
        assert store.query("SELECT seq FROM job_samples ORDER BY seq") == [(seq,) for seq in range(6)]
