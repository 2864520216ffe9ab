"""Roll-ups, retention, and history over time."""

import pytest

from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import Node
from tests.history.make import DAY, GIB, HOUR, MINUTE, T0, job, part, sample, snapshot, write

LATER = T0 + 10 * DAY


def ten_minutes():
    """Five minutes at a quarter load, then five at three quarters. The first sample has no rates."""
    for seq in range(60):
        busy = None if seq == 0 else 0.25 if seq < 30 else 0.75
        used = part(cpus_used=busy and 8 * busy, mem=seq * GIB, mem_limit=100 * GIB)
        yield sample(seq, cpu_busy=busy, mem_total=100 * GIB, mem_available=(100 - seq) * GIB, jobs=[used])


def check_ten_minutes(store):
    node = store.node_history("n1", T0, T0 + 10 * MINUTE - 1, points=3)
    assert (node.step, node.times) == (300, [T0, T0 + 5 * MINUTE])
    assert node.values["cpu_busy"] == [0.25, 0.75]
    assert node.values["mem_used"] == [14.5 * GIB, 44.5 * GIB]
    assert node.values["mem_used_peak"] == [29 * GIB, 59 * GIB]
    assert "power_w" not in node.values
    values = store.job_history("7", points=3).values
    assert (values["cpus_used"], values["mem_limit"]) == ([2, 6], [100 * GIB] * 2)
    assert store.user_history("ana", T0, T0 + 10 * MINUTE - 1, 3).values["cpus_used"] == [pytest.approx(2 * 29 / 30), 6]


@pytest.mark.parametrize("rolled", [0, 17, 60])
def test_history_is_the_same_however_much_is_rolled_up(store, rolled):
    samples = list(ten_minutes())
    write(store, samples[:rolled])
    store.roll_up()
    write(store, samples[rolled:])
    check_ten_minutes(store)


def test_late_backlog_and_duplicates_after_the_raw_rows_have_expired(store):
    samples = list(ten_minutes())
    write(store, samples[:10] + samples[40:])
    store.roll_up()
    store.expire(LATER, 0)
    assert store.query("SELECT COUNT(*) FROM job_samples") == [(0,)]

    assert write(store, samples)[:2] == (30, 30)
    store.expire(LATER, 0)
    assert store.query("SELECT COUNT(*) FROM job_samples") == [(30,)], "rows that no roll-up has yet must stay"
    store.roll_up()
    store.expire(LATER, 0)
    assert store.query("SELECT COUNT(*) FROM node_samples") == [(0,)]
    check_ten_minutes(store)
    assert store.job_history("7").step == 300

    store.expire(LATER, LATER)
    assert store.node_history("n1", T0, T0 + HOUR).values == {}
    assert store.job_runs("7")[0].usage.mem_peak == 59 * GIB


def test_retention_spares_young_rows_and_other_clusters(store, store_url):
    with open_store(store_url, "other") as other:
        write(other, [sample(0, start=T0 - 3 * DAY)])
    write(store, [sample(0, start=T0 - 3 * DAY), sample(0, epoch="e2")])
    store.roll_up()
    store.expire(T0 - DAY, 0)
    assert sorted(store.query("SELECT cluster, taken FROM node_samples")) == [("c", T0), ("other", T0 - 3 * DAY)]


def test_a_short_period_shows_every_sample_and_every_outage(store):
    write(store, [sample(seq, load=(float(seq), 0.0, 0.0)) for seq in (0, 1, 4)])
    history = store.node_history("n1", T0, T0 + 40_000)
    assert (history.step, history.values["load1"]) == (10, [0, 1, None, None, 4])


def test_a_job_is_given_by_node_and_summed(store):
    write(store, [sample(seq, "n1", jobs=[part(cpus_used=4.0)]) for seq in range(3)])
    write(store, [sample(seq, "n2", start=T0 + 7000, jobs=[part(cpus_used=0.5)]) for seq in range(2)])
    history = store.job_history("7")
    assert history.by_node == {"n1": {"cpus_used": [4, 4, 4]}, "n2": {"cpus_used": [0.5, 0.5, None]}}
    assert history.values == {"cpus_used": [4.5, 4.5, 4], "nodes": [2, 2, 1]}


def test_a_wide_job_shows_its_odd_nodes_and_sums_all(store):
    odd = {50: {"cpus_used": 0.0, "mem": 1}, 70: {"cpus_used": 1.0, "mem": 9}}
    write(store, [sample(0, f"n{i}", jobs=[part(**odd.get(i, {"cpus_used": 1.0, "mem": 1}))]) for i in range(100)])
    history = store.job_history("7")
    assert (len(history.by_node), history.nodes_omitted, history.values["cpus_used"]) == (64, 36, [99])
    assert {"n50", "n70"} <= history.by_node.keys()


@pytest.mark.parametrize("period", [(T0, T0 + 400 * DAY), (0, 2**70), (-5, T0), (T0, T0), (T0 + 1, T0), (None, None)])
def test_any_period_gives_a_bounded_number_of_points(store, period):
    write(store, [sample(0, jobs=[part()])])
    for read, name in ((store.node_history, "n1"), (store.user_history, "ana"), (store.job_history, "7")):
        assert len(read(name, *period, points=50).times) <= 50
        assert len(read(name, *period, points=10**9).times) <= 2000
        assert read("no'such\0", *period, points=0).values == {}


def test_node_states_and_allocations_are_stored_when_they_change(store):
    idle = Node(name="n1", available=True, state="idle", cpus=8, cpus_alloc=0)
    busy = Node(name="n1", available=False, state="mixed", flags=["drain"], cpus=8, cpus_alloc=6)
    jobs = [job("1", cpus=2, gpus=1), job("2", cpus=4), job("3", "pending", start=None, count=5, cpus=9)]
    for minute, content in enumerate([([], [idle]), ([], [idle]), (jobs, [busy]), (jobs, [busy]), ([], [idle])]):
        store.write_snapshot(snapshot(*content), T0 + minute * MINUTE)
    store.write_snapshot(snapshot(jobs, [busy]), T0 + 2 * MINUTE)  # replayed

    assert store.query("SELECT since, until, state, flags FROM node_states ORDER BY since") == [
        (T0, T0 + 2 * MINUTE, "idle", None),
        (T0 + 2 * MINUTE, T0 + 4 * MINUTE, "mixed", "drain"),
        (T0 + 4 * MINUTE, None, "idle", None),
    ]
    assert store.query("SELECT * FROM user_allocations") == [
        ("c", "ana", T0 + 2 * MINUTE, T0 + 4 * MINUTE, 2, 5, 6, None, 1)
    ]
    assert store.node_history("n1", T0, T0 + 5 * MINUTE, 7).values["cpus_alloc"] == [0, 0, 6, 6, 0, None]
    assert store.user_history("ana", T0, T0 + 5 * MINUTE).values["cpus_alloc"] == [None, None, 6, 6, None, None]


def test_a_users_allocation_is_averaged_over_the_same_time_as_their_use(store):
    for minute, jobs in ((0, []), (1, [job(cpus=10)]), (3, []), (7, []), (10, [])):
        store.write_snapshot(snapshot(jobs), T0 + minute * MINUTE)
    write(store, [sample(seq, jobs=[part(cpus_used=10.0)]) for seq in range(6, 18)])

    values = store.user_history("ana", T0, T0 + 10 * MINUTE - 1, 3).values
    assert values["cpus_alloc"] == values["cpus_used"] == [4, None]


def test_cpus_that_a_suspended_job_lends_are_counted_once(store):
    store.write_snapshot(snapshot([job("1", "suspended", cpus=8), job("2", cpus=8)]), T0)

    assert store.query("SELECT jobs_running, cpus_alloc FROM user_allocations") == [(1, 8)]
