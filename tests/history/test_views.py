"""The views for people who write SQL, and exports of runs and roll-ups."""

from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from nodetide_schemas.scheduler import Allocation
from tests.history.make import HOUR, MINUTE, T0, finished, part, sample, write

WHEN = datetime.fromtimestamp(T0 / 1000, UTC)


@pytest.fixture
def filled(store):
    write(store, [sample(n, cpu_busy=n % 2, jobs=[part(cpus_used=2.0 + n % 2)]) for n in range(30)])
    store.roll_up()
    held = [Allocation(node="node2"), Allocation(node="node3")]
    runs = [finished(allocations=held, node_list="node[2-3]"), finished("8", allocations=[Allocation(node="node30")])]
    store.write_runs([*runs, finished("9", "cancelled", start=None)])
    return store


def moment(value):
    """SQLite has no type for times, and its own functions take this text."""
    return datetime.fromisoformat(value).replace(tzinfo=UTC) if isinstance(value, str) else value


def test_views_have_times_and_means(filled):
    for view, column, mean in (("node", "cpu_busy", 0.5), ("job", "cpus_used", 2.5), ("user", "cpus_used", 2.5)):
        time, value = filled.query(f"SELECT time, {column} FROM {view}_means ORDER BY taken")[0]
        assert (moment(time), value) == (WHEN, pytest.approx(mean))
    starts = filled.query("SELECT start_time FROM run_times ORDER BY job")
    assert [moment(time) for (time,) in starts] == [WHEN, WHEN, None]
    assert filled.query("SELECT job FROM run_nodes WHERE node = 'node3'") == [("7",)]


def test_runs_and_roll_ups_are_exported(filled, store_url, nodetide):
    def exported(table, *choice):
        nodetide.run(
            "export", "out.parquet", "--table", table, *choice, "--store", store_url, "--cluster", "c", check=True
        )
        return pq.read_table(nodetide.directory / "out.parquet").to_pylist()

    assert {row["job"]: row["started"] for row in exported("runs")} == {"7": WHEN, "8": WHEN, "9": None}
    assert [row["job"] for row in exported("runs", "--node", "node3")] == ["7"]
    assert [row["ended"].timestamp() * 1000 for row in exported("runs", "--job", "8")] == [T0 + HOUR]
    assert exported("runs", "--until", datetime.fromtimestamp((T0 + MINUTE) / 1000, UTC).isoformat()) == []
    assert [(row["taken"], row["samples"]) for row in exported("job_rollups", "--job", "7")] == [(WHEN, 30)]
    assert len(exported("user_rollups")) == 5
