"""What only PostgreSQL has: passwords, and TimescaleDB."""

from contextlib import closing

import psycopg
import pytest

from nodetide_consumers.sinks.monster import MonsterTarget
from nodetide_consumers.sinks.store_target import StoreTarget
from nodetide_consumers.store import StoreUnavailable, open_store
from nodetide_consumers.store.postgres import PostgresDatabase
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.sink import SinkSettings
from tests.history.make import DAY, T0, part, sample, write
from tests.services.processes import wait_until

# These have the signatures of TimescaleDB 2's functions, and only note their calls.
STAND_IN = """
CREATE SCHEMA "Time Scale";
CREATE TABLE calls (name TEXT, relation REGCLASS, argument BIGINT);
CREATE FUNCTION "Time Scale".create_hypertable(
    relation REGCLASS, time_column_name NAME, chunk_time_interval BIGINT = NULL,
    create_default_indexes BOOLEAN = true, if_not_exists BOOLEAN = false
) RETURNS void LANGUAGE sql AS $$ INSERT INTO calls VALUES (time_column_name, relation, chunk_time_interval) $$;
CREATE FUNCTION "Time Scale".show_chunks(relation REGCLASS, older_than BIGINT)
RETURNS SETOF REGCLASS LANGUAGE sql AS $$ SELECT relation WHERE older_than > 0 $$;
CREATE FUNCTION "Time Scale".drop_chunks(relation REGCLASS, older_than BIGINT)
RETURNS void LANGUAGE sql AS $$ INSERT INTO calls VALUES ('drop', relation, older_than) $$;
"""


@pytest.fixture
def timescale(postgres_url, monkeypatch):
    """A connection to a database with a stand-in for TimescaleDB, outside the search path."""
    monkeypatch.setattr(PostgresDatabase, "timescale_schema", lambda _: '"Time Scale"')
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(STAND_IN)
        yield connection


def test_hypertables_meet_timescales_rules_and_lose_whole_chunks(timescale, postgres_url):
    with open_store(postgres_url, "c") as store:
        write(store, [sample(0, jobs=[part()])])
        store.roll_up()
        store.expire(T0, 0)

    raw = ("node_samples", "job_samples", "gpu_samples")
    assert set(timescale.execute("SELECT name, relation::text, argument FROM calls")) == {
        *(("taken", table, DAY) for table in raw),
        *(("taken", f"{kind}_rollups", 7 * DAY) for kind in ("node", "job", "user")),
        *(("drop", table, T0 // DAY * DAY) for table in raw),
    }
    # A hypertable is not partitioned already, and each of its unique keys has the time column.
    assert not timescale.execute("SELECT 1 FROM pg_partitioned_table").fetchall()
    keys = "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indisunique"
    definitions = timescale.execute(f"{keys} AND indrelid IN (SELECT relation FROM calls)").fetchall()
    assert ["taken" in definition for (definition,) in definitions] == [True] * 6


def test_monsters_metric_tables_become_hypertables(timescale, postgres_url):
    with closing(MonsterTarget(Settings(cluster="c", store=postgres_url))) as target:
        target.open()

    assert set(timescale.execute("SELECT name, relation::text FROM calls")) == {
        ("timestamp", f"slurm.{name}") for name in ("memoryusage", "memory_used", "cpu_load", "state", "node_jobs")
    }


@pytest.fixture
def guarded_url(postgres_server, postgres_url):
    """The URL of a database whose owner must give the password `right one`."""
    name = postgres_url.rpartition("/")[2]
    rules = postgres_server.directory / "data/pg_hba.conf"
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE USER {name} PASSWORD 'right one'; ALTER DATABASE {name} OWNER TO {name}")
        connection.execute("SELECT pg_reload_conf()")
    url = postgres_url.replace("postgres@", f"{name}@")

    def is_refused():
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            return True

    wait_until(is_refused, what="the new rule to hold")
    return url


@pytest.mark.parametrize("kind", [StoreTarget, MonsterTarget])
def test_the_password_comes_from_its_file(guarded_url, tmp_path, kind):
    file = tmp_path / "password"
    settings = Settings(cluster="c", store=guarded_url, sink=SinkSettings(password_file=str(file)))

    file.write_text("mistaken\n")
    with closing(kind(settings)) as target, pytest.raises(StoreUnavailable, match="password authentication") as error:
        target.open()
    assert "mistaken" not in str(error.value)

    file.write_text("right one\n")
    with closing(kind(settings)) as target:
        assert target.open()
