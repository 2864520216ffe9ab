"""Real TimescaleDB: the store's contract and MonSTer's tests once more, on hypertables, and what only those have."""

import pytest

from nodetide_consumers.store import open_store
from nodetide_schemas.sample import Gpu
from tests.history.make import DAY, HOUR, T0, part, sample, write
from tests.history.test_hostile_messages import (  # noqa: F401
    test_a_job_listed_twice_is_stored_once_for_each_life,
    test_the_stores_take_any_message,
    test_two_writers_of_the_same_samples_store_and_roll_up_each_once,
)
from tests.history.test_monster import *  # noqa: F403
from tests.history.test_monster import poll, sink, sql
from tests.history.test_opening import (  # noqa: F401
    test_a_read_only_store_makes_and_changes_nothing,
    test_a_reader_needs_only_select,
    test_an_older_store_is_upgraded_by_a_writer_alone,
    test_another_process_reads_while_a_write_is_open,
    test_the_documented_tables_are_the_real_ones,
)
from tests.history.test_runs import *  # noqa: F403
from tests.history.test_samples import *  # noqa: F403
from tests.history.test_series import *  # noqa: F403
from tests.history.test_upgrade import (  # noqa: F401
    first_release,
    test_a_reader_may_read_the_tables_that_an_upgrade_adds,
    test_a_running_sink_of_0_1_0_pauses_and_loses_nothing,
    test_no_write_touches_tables_that_have_become_newer,
)
from tests.services.processes import open_directory
from tests.services.timescale import Timescale

pytestmark = pytest.mark.full

RAW = ("node_samples", "job_samples", "gpu_samples")
ROLLUPS = ("node_rollups", "job_rollups", "user_rollups")
MIDNIGHT = T0 // DAY * DAY


# The imported tests get these in place of the usual fixtures of the same names.
@pytest.fixture(scope="module")
def postgres_server():
    with open_directory("timescale") as directory, Timescale(directory) as server:
        yield server


@pytest.fixture
def store_url(postgres_url):
    return postgres_url


def write_days(store, *days_ago):
    used = {"jobs": [part(cpus_used=1.0)], "gpus": [Gpu(uuid="a")]}
    write(store, [sample(0, epoch=f"e{days}", start=MIDNIGHT - days * DAY, **used) for days in days_ago])
    store.roll_up()


def chunks(url, table):
    """How many days before MIDNIGHT each chunk starts, by TimescaleDB's own catalogue."""
    rows = sql(url, f"SELECT range_start_integer FROM timescaledb_information.chunks WHERE hypertable_name = '{table}'")
    return sorted((MIDNIGHT - start) // DAY for (start,) in rows)


def hypertables(url):
    columns = "hypertable_schema || '.' || hypertable_name, column_name, integer_interval"
    return {name: rest for name, *rest in sql(url, f"SELECT {columns} FROM timescaledb_information.dimensions")}


@pytest.mark.parametrize("schema", ["public", "Time Scale"])
def test_samples_and_roll_ups_are_hypertables_that_lose_whole_chunks(postgres_server, schema):
    url = postgres_server.create_database(schema)
    with open_store(url, "c") as store:
        write_days(store, 0, 1, 2, 30)
        assert hypertables(url) == {
            **{f"public.{table}": ["taken", DAY] for table in RAW},
            **{f"public.{table}": ["taken", 7 * DAY] for table in ROLLUPS},
        }
        assert [chunks(url, table) for table in RAW] == [[0, 1, 2, 30]] * 3

        store.expire(MIDNIGHT - DAY // 2, MIDNIGHT - 15 * DAY)
        assert [chunks(url, table) for table in RAW] == [[0, 1]] * 3
        assert max(max(chunks(url, table)) for table in ROLLUPS) < 15
        assert [store.query(f"SELECT COUNT(*) FROM {table}") for table in ROLLUPS] == [[(3,)]] * 3


def test_a_chunk_goes_when_the_last_cluster_in_it_has_expired(store, store_url):
    with open_store(store_url, "other") as other:
        write_days(other, 5)
        write_days(store, 0, 4, 5, 6)
        store.expire(MIDNIGHT, 0)
        assert sorted(store.query("SELECT cluster, taken FROM job_samples")) == [
            ("c", MIDNIGHT),
            ("other", MIDNIGHT - 5 * DAY),
        ]
        assert chunks(store_url, "job_samples") == [0, 5]
        other.expire(MIDNIGHT, 0)
    assert chunks(store_url, "job_samples") == [0]


def test_chunks_of_a_length_that_an_administrator_set_go_as_soon_as_they_are_over(store, store_url):
    sql(store_url, f"SELECT set_chunk_time_interval('job_samples', {HOUR})")
    write(store, [sample(0, epoch=f"e{n}", start=MIDNIGHT + n * HOUR, jobs=[part()]) for n in range(3)])
    store.roll_up()
    store.expire(MIDNIGHT + 2 * HOUR + 1, 0)
    assert store.query("SELECT taken FROM job_samples") == [(MIDNIGHT + 2 * HOUR,)]


def test_a_store_in_another_schema_keeps_its_chunks(store, store_url):
    sql(store_url, 'CREATE SCHEMA "Second"')
    with open_store(f"{store_url}?options=-csearch_path%3D%22Second%22", "c") as second:
        write_days(second, 0, 4)
        write_days(store, 5)
        second.expire(MIDNIGHT, 0)
        assert second.query("SELECT taken FROM node_samples") == [(MIDNIGHT,)]
    assert chunks(store_url, "node_samples") == [0, 5]


def test_a_store_keeps_its_partitions_when_the_extension_comes_later(postgres_server):
    url = postgres_server.create_database(schema=None)
    with open_store(url, "c") as store:
        write_days(store, 3)
    sql(url, "CREATE EXTENSION timescaledb")
    with open_store(url, "c") as store:
        write_days(store, 0)
        store.expire(MIDNIGHT, 0)
        assert store.query("SELECT taken FROM node_samples") == [(MIDNIGHT,)]
    assert hypertables(url) == {}


@pytest.mark.parametrize("schema", ["public", "Time Scale"])
def test_a_databases_owner_needs_no_more_rights(postgres_server, schema):
    admin_url = postgres_server.create_database(schema)
    name = admin_url.rpartition("/")[2]
    sql(admin_url, f"CREATE USER {name}; ALTER DATABASE {name} OWNER TO {name}")
    sql(admin_url, f'GRANT USAGE ON SCHEMA "{schema}" TO {name}')
    url = admin_url.replace("postgres@", f"{name}@")
    with open_store(url, "c") as store:
        write_days(store, 0, 3)
        store.expire(MIDNIGHT, 0)
    assert chunks(url, "node_samples") == [0]


@pytest.mark.parametrize("schema", ["public", "Time Scale"])
def test_monsters_metric_tables_are_hypertables(postgres_server, schema):
    url = postgres_server.create_database(schema)
    sink(url, poll(T0))
    names = ("memoryusage", "memory_used", "cpu_load", "state", "node_jobs")
    assert hypertables(url) == {f"slurm.{name}": ["timestamp", None] for name in names}
    assert sql(url, "SELECT COUNT(*) FROM timescaledb_information.chunks") == [(5,)]
    assert sql(url, "SELECT COUNT(*) FROM pg_indexes WHERE schemaname = 'slurm' AND tablename = 'state'") == [(1,)]
