"""GPU waste, energy, percentiles, the newer groupings, and load over time. Expected figures are worked out by hand."""

import math
import random
from datetime import UTC, date, datetime

import pytest

from nodetide_consumers.reports.load import load_history
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store.past_nodes import drains_of, nodes_at
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Gpu, JobGpu
from nodetide_schemas.scheduler import Allocation, Node
from nodetide_schemas.settings.report import CarbonFactor, ReportSettings
from tests.history.make import DAY, HOUR, MINUTE, SECOND, T0, finished, job, part, sample, snapshot, write

MIDNIGHT = T0 // DAY * DAY


def rows(store, settings=None, needed=None, **asked):
    return list(usage_report(store, ReportRequest(**asked), settings or ReportSettings(timezone="UTC"), needed).rows)


def test_gpu_waste_energy_and_co2_of_a_run_that_spans_a_change_of_factor(store):
    """For two hours it holds two GPUs and keeps one half busy, at 400 W for the CPUs and 600 W for that GPU."""
    start = MIDNIGHT - HOUR
    gpus = [Gpu(uuid="a", minor=0, util=0.5), Gpu(uuid="b", minor=1, util=0)]
    use = part("7", start, power_w=400, gpu_power_w=600, gpus=[JobGpu(uuid="a")])
    write(store, [sample(n, ts=start + n * MINUTE, interval=60, gpus=gpus, jobs=[use]) for n in range(1, 121)])
    times = {"submit": start, "start": start, "end": start + 2 * HOUR, "cpus": 4, "gpus": 2}
    store.write_runs([finished("7", allocations=[Allocation(node="n1")], **times), finished("8", **times)])
    store.roll_up()
    day = datetime.fromtimestamp(MIDNIGHT / 1000, UTC).date()
    factors = [CarbonFactor(grams_per_kwh=100), CarbonFactor(grams_per_kwh=300, since=day)]

    (row,) = rows(store, ReportSettings(timezone="UTC", carbon=factors))

    expected = {"gpu_hours": 8, "gpu_efficiency": 0.25, "wasted_gpu_hours": 3, "energy_kwh": 2, "co2_kg": 0.4}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["energy_coverage"] == 0.5
    assert "co2_kg" not in rows(store, ReportSettings(timezone="UTC", carbon=factors[1:]))[0]
    listed = list_runs(store, RunsRequest(sort="gpu-waste"), ReportSettings())
    assert [(run.id, run.wasted_gpu_hours) for run in listed] == [("7", 3), ("8", None)]


def test_percentiles_are_by_nearest_rank_however_many_waits_there_are(store):
    rng = random.Random(3)
    waits = [int(rng.lognormvariate(12, 2)) % 10**8 for _ in range(10_001)]
    store.write_runs(
        finished(str(n), submit=T0 - wait * SECOND, eligible=T0 - min(wait, 60) * SECOND)
        for n, wait in enumerate(waits)
    )

    (row,) = rows(store)

    assert [row[f"wait_p{each}_s"] for each in (50, 95)] == [
        sorted(waits)[math.ceil(len(waits) * share) - 1] for share in (0.5, 0.95)
    ]
    assert row["eligible_wait_p95_s"] == 60


def test_rows_by_week_state_size_and_name_and_in_any_order(store):
    def at(*fields):
        return int(datetime(*fields, tzinfo=UTC).timestamp() * 1000)

    # 4 January 2021 was the first Monday of ISO year 2021.
    long = {"start": at(2020, 12, 31), "end": at(2021, 1, 5), "cpus": 1, "cpu_s": 0, "name": "a"}
    wide = {"start": at(2021, 1, 4), "end": at(2021, 1, 4, 1), "cpus": 128, "cpu_s": 127 * 3600, "name": "b"}
    unmeasured = {"start": at(2021, 1, 4), "end": at(2021, 1, 4, 1), "cpus": 5, "name": "c"}
    store.write_runs(
        [
            finished("1", submit=1, **long),
            finished("2", "failed", submit=1, **wide),
            finished("3", submit=1, **unmeasured),
        ]
    )

    def core_hours(by, **asked):
        return [(*(row[name] for name in by), row["core_hours"]) for row in rows(store, by=by, **asked)]

    assert date(2021, 1, 3).isocalendar()[:2] == (2020, 53)
    assert core_hours(["week"]) == [("2020-W53", 96), ("2021-W01", 157)]
    assert core_hours(["week", "month"])[:2] == [("2020-W53", "2020-12", 24), ("2020-W53", "2021-01", 72)]
    assert core_hours(["state"]) == [("failed", 128), ("completed", 125)]
    assert core_hours(["size"], sort="size") == [("1", 120), ("5..16", 5), ("65..256", 128)]
    assert core_hours(["name"], sort="waste") == [("a", 120), ("b", 128), ("c", 5)]
    assert core_hours(["name"], sort="wasted_core_hours:asc") == [("b", 128), ("a", 120), ("c", 5)]
    assert core_hours(["name"], sort="-name", needed=1) == [("c", 5)]
    with pytest.raises(NodetideError, match="cannot sort by 'user'"):
        rows(store, by=["name"], sort="user")


def test_load_over_time_is_each_hours_mean(store):
    nodes = [Node(name=name, available=name != "b", queues=[queue], cpus=16) for name, queue in ("ax", "bx", "cy")]
    for minute in range(0, 181, 4):
        store.write_snapshot(snapshot(nodes=nodes), T0 + minute * MINUTE)
    first = {"submit": T0, "start": T0 + 30 * MINUTE, "end": T0 + 2 * HOUR, "cpus": 8, "cpu_s": 2 * 5400}
    second = {"submit": T0, "start": T0 + HOUR, "end": T0 + 90 * MINUTE, "cpus": 4}
    given_up = {"submit": T0 + HOUR, "start": None, "end": T0 + 75 * MINUTE, "cpus": 2, "count": 4}
    store.write_runs(
        [
            finished("1", queues=["x"], account="p", **first),
            finished("2", queues=["y"], **second),
            finished("3", "cancelled", **given_up),
        ]
    )
    waiting = job("4", "pending", submit=T0 + 150 * MINUTE, start=None, cpus=10)

    def values(pending=(), **choice):
        history = load_history(store, RunChoice(**choice), (T0, T0 + 3 * HOUR - 1), 4, pending)
        assert history.times == [T0, T0 + HOUR, T0 + 2 * HOUR]
        return history.values

    whole = values([waiting])
    assert (whole["cpus_alloc"], whole["cpus_measured"], whole["cpus_used"]) == ([4, 10, 0], [4, 8, 0], [1, 2, 0])
    assert (whole["jobs_pending"], whole["cpus_pending"]) == ([1.5, 1, 0.5], [8, 2, 5])
    assert (whole["wait_mean_s"], whole["cpus"], whole["cpus_available"]) == ([1800, 3600, None], [48] * 3, [32] * 3)
    assert (values(queue="x")["cpus"], values(queue="x")["cpus_available"]) == ([32] * 3, [16] * 3)
    assert values(account="p")["cpus_alloc"] == [4, 8, 0] and "cpus_used" not in values(queue="y")
    assert rows(store)[0]["core_hours"] == sum(whole["cpus_alloc"])


def test_nodes_at_a_moment_and_a_nodes_drains(store):
    def node(allocated, reason=None):
        flags = ["drain"] if reason else []
        return Node(
            name="n1", hostname="box", available=not reason, cpus=8, cpus_alloc=allocated, reason=reason, flags=flags
        )

    for minute, state in enumerate([node(8), node(8, "fan"), node(0, "fan"), node(0), node(0, "disk")]):
        store.write_snapshot(snapshot(nodes=[state, Node(name="n2", available=True)]), T0 + minute * MINUTE)
    write(
        store,
        [
            sample(n, "box", cpus=8, cpu_busy=busy, mem_total=100, mem_available=75)
            for n, busy in enumerate((0.25, 0.75))
        ],
    )

    with store.reading() as db:
        first, second = nodes_at(db, store.cluster, T0 + 90 * SECOND)
        drains = drains_of(db, store.cluster, "n1", 0, T0 + DAY)
        assert nodes_at(db, store.cluster, T0 - HOUR) == []
    assert (first.name, first.reason, first.cpus_alloc, first.cpus_used, first.mem_share, second.up) == (
        "n1",
        "fan",
        8,
        4,
        0.25,
        False,
    )
    assert [(each.reason, each.since, each.until) for each in drains] == [
        ("disk", T0 + 4 * MINUTE, None),
        ("fan", T0 + MINUTE, T0 + 3 * MINUTE),
    ]
