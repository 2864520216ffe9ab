"""A sink goes on storing during a long roll-up, and says how far behind it is."""

import psycopg
import pytest

from nodetide_consumers.store import StoreUnavailable, open_store, rollups, runs
from tests.history.make import finished, part, sample, write
from tests.history.test_sink import Bench, count
from tests.services.processes import wait_until


def test_samples_are_stored_while_a_roll_up_waits_and_lag_shows_when_they_are_not(
    kafka, cluster, nodetide, postgres_url
):
    def waits_for(table):
        sql = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND relation = CAST(%s AS regclass)"
        return other.execute(sql, (table,)).fetchone()[0]

    bench = Bench(kafka.address, cluster, nodetide)
    with open_store(postgres_url, cluster) as store, psycopg.connect(postgres_url) as other:
        write(store, [sample(0, "early", cluster=cluster, jobs=[part()])])
        other.execute("LOCK TABLE job_lives")
        sink = bench.start(postgres_url)
        sink.wait_until(lambda: waits_for("job_lives"))

        bench.send_samples(range(3))
        sink.wait_until(lambda: count(store) == 4 and sink.metric("lag_seconds") == 0)
        assert waits_for("job_lives")

        other.execute("LOCK TABLE pending_batches IN EXCLUSIVE MODE")
        bench.send_samples([3])
        sink.wait_until(lambda: sink.metric("lag_seconds") > 2)
        other.rollback()
        wait_until(lambda: count(store) == 5 and count(store, "job_lives") and sink.metric("lag_seconds") == 0)


def test_runs_get_their_measurements_though_a_large_roll_up_is_cut_short(store, monkeypatch):
    def measured():
        return [cpu_s for (cpu_s,) in store.query("SELECT measured_cpu_s FROM runs ORDER BY job")]

    def fail(*_):
        raise StoreUnavailable("the database has gone")

    store.write_runs([finished(str(number)) for number in range(5)])
    write(store, [sample(1, jobs=[part(str(number), cpu_s=number + 1) for number in range(5)])])
    monkeypatch.setattr(runs, "_JOBS_IN_ONE_WAIT", 2)
    with monkeypatch.context() as outage, pytest.raises(StoreUnavailable):
        outage.setattr(rollups, "reconcile_pending", fail)
        store.roll_up()
    assert measured().count(None) == 3

    store.roll_up()

    assert (measured(), count(store, "pending_runs")) == ([1, 2, 3, 4, 5], 0)
