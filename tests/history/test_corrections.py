"""A later record of a run corrects an earlier one and never erases what it does not know, in any order of arrival."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodetide_consumers.store import open_store
from nodetide_consumers.store.run_merge import merged
from nodetide_consumers.store.run_rows import job_from_row, run_row
from nodetide_schemas.scheduler import Allocation
from tests.history.make import DAY, GIB, HOUR, MIB, MINUTE, SECOND, T0, finished, job, snapshot

END = T0 + HOUR
# As `scontrol -d` and sacct showed a job of `-N2 -n6`.
TOTALS = {"cpus": 6, "mem": 600 * MIB, "nodes": 2, "node_list": "node[1-2]"}
SHARES = [Allocation(node="node1", cpus=5, mem=500 * MIB), Allocation(node="node2", cpus=1, mem=100 * MIB)]
BARE = [Allocation(node="node1", gpus=0), Allocation(node="node2", gpus=0)]


def stored(store, job_id="7"):
    (run,) = store.job_runs(job_id)
    return run.job


def list_in_turn(store, *jobs):
    for minute, listed in enumerate(jobs, 1):
        store.write_snapshot(snapshot([listed]), T0 + minute * MINUTE)


@pytest.mark.parametrize("accounted_after", [0, 2, 5])
@pytest.mark.parametrize("start", [T0, T0 + SECOND], ids=["the same start", "another start"])
def test_a_run_keeps_its_tasks_and_its_share_of_each_node(store, accounted_after, start):
    listings = [
        job(tasks=6, allocations=BARE, **TOTALS),
        job(tasks=6, allocations=SHARES, **TOTALS),
        job(state="suspended", tasks=6, allocations=BARE, **TOTALS),  # by a poller that has just started
        job(state="completing", tasks=6, cpus=1, nodes=1, node_list="node2", allocations=BARE[1:]),
        job(state="completed", end=END, tasks=6, **TOTALS),
    ]
    for number, listed in enumerate([*listings, None, None]):
        if number == accounted_after:
            store.write_runs([finished(start=start, allocations=BARE, cpu_s=9.0, **TOTALS)])
        if listed:
            store.write_snapshot(snapshot([listed]), T0 + (number + 1) * MINUTE)

    assert stored(store) == finished(start=start, tasks=6, allocations=SHARES, cpu_s=9.0, **TOTALS).job


def test_without_accounting_the_last_listing_erases_nothing(store):
    held = [Allocation(node="n1", cpus=2, gpus=4, gpu_minors=[0, 1, 2, 3])]
    running = job(cpus=2, nodes=1, node_list="n1", gpus=4, gpu_models={"a100": 4}, allocations=held)
    # Slurm shows an ended job with the one GPU that it asked for, although --exclusive gave it four.
    ended = job(state="failed", end=END, exit_code=3, cpus=2, nodes=1, node_list="n1", gpus=1)
    list_in_turn(store, running, ended)
    assert stored(store) == replace(running, state="failed", end=END, exit_code=3)


def test_grid_engines_accounting_does_not_shrink_a_parallel_job_to_its_first_host(store):
    list_in_turn(store, job(allocations=SHARES, **TOTALS))
    store.write_runs([finished(cpus=6, node_list="node1", allocations=[Allocation(node="node1")])])
    assert stored(store) == finished(allocations=SHARES, **TOTALS).job


def test_a_correction_does_not_keep_what_it_contradicts(store):
    first = finished(state="failed", exit_code=3, failed_step="0", time_used=3000.0, allocations=SHARES, **TOTALS)
    second = finished(end=END + HOUR, ts=first.ts + 1, allocations=BARE, **TOTALS | {"cpus": 8})
    store.write_runs([first])
    store.write_runs([second])
    assert stored(store) == second.job


@pytest.mark.parametrize("vanished", [False, True])
def test_what_a_run_had_used_so_far_is_not_taken_for_its_total(store, vanished):
    list_in_turn(store, job(cpu_s=5.0, mem_peak=MIB, time_suspended=7.0))
    if vanished:
        store.write_snapshot(snapshot(), END)
    store.write_runs([finished()])
    assert stored(store) == finished().job


FULL = {
    "cpus": 16, "mem": 8 * GIB, "cpus_req": 1, "mem_req": GIB, "gpus": 3, "gpu_models": {"a100": 2, "t4": 1},
    "tres": {"billing": 20.0, "cpu": 16.0}, "time_used": 600.0, "time_suspended": 3000.0, "cpu_s": 5.0,
    "mem_peak": 4 * GIB, "mem_peak_task": GIB, "exit_code": 137, "account": "physics", "name": "solver",
    "display_id": "7_[1-9]", "array_id": "7", "count": 9, "array_ranges": [(1, 9, 1)],
}  # fmt: skip


@pytest.mark.parametrize(
    "poorer",
    [
        {},
        {"submit": None},
        {"cpus": 1, "cpus_req": 1, "mem": GIB, "mem_req": GIB},
        {"gpus": 0},
        {"gpu_models": {"a100": 2}, "tres": {"cpu": 16.0}},
        {"time_used": 3600.0},
        {"mem_peak": GIB, "mem_peak_task": GIB},
        {"exit_code": 9},
        {"state": "unknown"},
    ],
    ids=lambda poorer: ",".join(poorer) or "nothing",
)
def test_a_record_with_fewer_columns_changes_nothing(tmp_path, poorer):
    for number, (ts, order) in enumerate(itertools.product((END, T0 + DAY, T0 + 2 * DAY), (1, -1))):
        with open_store(f"sqlite:///{tmp_path}/history.db", f"c{number}") as store:
            records = [finished(**FULL), finished(ts=ts, **poorer)]
            assert [store.write_runs([record]) for record in records[::order]] == [1, 0]
            assert stored(store) == records[0].job


def test_a_second_import_corrects_the_first(store):
    for account in ("old", "new"):
        store.write_runs([finished(ts=END, account=account, name="x" if account == "old" else None)])
    assert (stored(store).account, stored(store).name) == ("new", "x")


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_never_replaces_what_the_poller_read_whatever_end_it_claims(store, order):
    records = [finished(cpus=1), finished(cpus=9, end=T0 + 9 * DAY, ts=T0 + 9 * DAY)]
    for record in records[::order]:
        store.write_runs([record])
    assert stored(store) == records[0].job


KNOWN = st.fixed_dictionaries(
    {},
    optional={
        "account": st.sampled_from("abc"),
        "qos": st.sampled_from("abc"),
        "tasks": st.integers(1, 3),
        "cpu_s": st.sampled_from([1.0, 2.0]),
        "gpus": st.integers(1, 3),
        "exit_code": st.integers(0, 2),
    },
)


@given(st.lists(KNOWN, min_size=2, max_size=4))
def test_each_value_is_that_of_the_latest_record_that_has_one_in_every_order(records):
    rows = [run_row("c", finished(**fields).job, "accounting", ts, "slurm") for ts, fields in enumerate(records, END)]
    expected = finished(**{name: value for fields in records for name, value in fields.items()}).job
    for order in itertools.permutations(rows):
        row = order[0]
        for arriving in (*order[1:], order[0]):
            row = merged(row, arriving)
        assert job_from_row(row) == expected
