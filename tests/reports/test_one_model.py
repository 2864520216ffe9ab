"""The list, `job`, its review and the report give one answer. Every expected figure is worked out by hand."""

import json
import random
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from nodetide_consumers.model.job_totals import run_state
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store import open_store
from nodetide_schemas.sample import Gpu, JobGpu
from nodetide_schemas.scheduler import Allocation, FinishedRun, Job, Node
from nodetide_schemas.settings.report import ReportSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import GIB, T0, part, sample, snapshot
from tests.live.serving import example_live, serving

SECONDS = 1200
START = T0 - SECONDS * 1000


def running(*allocations):
    sums = {name: sum(getattr(held, name) or 0 for held in allocations) for name in ("cpus", "mem", "gpus")}
    times = {"submit": START, "start": START, "time_limit": 1.3 * SECONDS}
    return Job(id="7", user="ana", state="running", nodes=len(allocations), allocations=[*allocations], **times, **sums)


def samples(host, cpus, uses=None, **fields):
    """A sample each minute of the run, in which the job keeps that many CPUs busy."""
    return [
        sample(
            host,
            second // 60,
            ts=START + second * 1000,
            interval=60,
            jobs=[part("7", since=START, cpus_used=cpus, cpu_s=cpus * second, mem=3 * GIB, gpus=uses)],
            **fields,
        )
        for second in range(60, SECONDS + 1, 60)
    ]


@contextmanager
def served(url, job, nodes, by_host, accounted=None):
    """Serve a job that is running, or that has just ended with the record `accounted`."""
    listed = snapshot(nodes=nodes, jobs=[job])
    if url:
        with open_store(url, "hpc") as store:
            store.write_snapshot(listed, START)
            store.write_samples((each, each.ts) for series in by_host for each in series)
            if accounted is not None:
                # As from sacct, which names a job's nodes and not what it held on each.
                held = [Allocation(node=each.node) for each in job.allocations]
                ended = replace(job, state="completed", end=T0, time_used=SECONDS, allocations=held, **accounted)
                store.write_runs([FinishedRun(v=1, cluster="hpc", scheduler="slurm", ts=T0, job=ended)])
            store.roll_up()
    live = [] if accounted is not None else [*(each[-1] for each in by_host), *split_snapshot(listed, "hpc", "p", 0)]
    with serving(example_live(store=url, messages=live)) as client:
        detail = client.get("/api/v1/jobs/7").json()
        yield SimpleNamespace(
            client=client,
            job=detail["job"],
            review=detail["review"],
            shares={each["resource"]: each.get("share") for each in detail["review"]["efficiency"]},
            listed=next(iter(client.get("/api/v1/jobs").json()["items"]), None),
        )


def test_accounting_that_missed_the_cpu_time_is_not_believed(store_url, nodetide):
    job = running(Allocation(node="n1", cpus=8, mem=4 * GIB))
    with served(store_url, job, [], [samples("n1", 8)], accounted={"cpu_s": 0}) as seen:
        printed = nodetide.run("job", "7", "--server", str(seen.client.base_url), check=True).stdout
    report = nodetide.run("report", "--json", "--store", store_url, "--cluster", "hpc", check=True).stdout
    (row,) = json.loads(report)
    assert seen.job["cpu_efficiency"] == seen.shares["cpu"] == row["cpu_efficiency"] == 1
    assert seen.job["mem_efficiency"] == seen.shares["memory"] == row["mem_efficiency"] == 0.75
    assert seen.job["cpu_s"] == pytest.approx(row["cpu_hours_used"] * 3600) == 8 * SECONDS
    assert "100% 8 of 8 CPUs" in printed


def gpus(*utils):
    return [Gpu(uuid=f"GPU-{minor}", minor=minor, util=util) for minor, util in enumerate(utils)]


GPU_JOB = running(Allocation(node="g1", cpus=8, mem=4 * GIB, gpus=2, gpu_minors=[0, 1]))
GPU_NODE = Node(name="g1", hostname="box9", available=True, gpus=4)
ON_THE_FIRST = [JobGpu(uuid="GPU-0", mem=GIB)]


@pytest.mark.parametrize("stage", ["no store", "running", "ended"])
@pytest.mark.parametrize(
    ("uses", "utils", "share", "advice"),
    [
        (ON_THE_FIRST, (1, 0, 0, 0), 0.5, "It used 1 of its 2 GPUs"),
        (None, (0, 0, 0, 0), 0, "It never used a GPU"),
        # Work on a GPU that it does not hold is not its own, and on one that it holds it is.
        (None, (0, 0, 1, 0), 0, "It never used a GPU"),
        (ON_THE_FIRST, (1, 0.5, 1, 0), 0.75, "The request fits"),
        (None, (None, None, None, None), None, "Its use of GPUs was not measured"),
    ],
)
def test_a_jobs_gpus_are_the_same_everywhere(tmp_path, stage, uses, utils, share, advice):
    url = None if stage == "no store" else f"sqlite:///{tmp_path}/history.db"
    measured = samples("box9.example.org", 8, uses, gpus=gpus(*utils))
    with served(url, GPU_JOB, [GPU_NODE], [measured], accounted={} if stage == "ended" else None) as seen:
        assert seen.job.get("gpu_efficiency") == seen.shares["gpu"] == share
        assert seen.review["nodes"][0].get("gpu_efficiency") == share
        if stage != "ended":
            assert seen.listed.get("gpu_efficiency") == share
        if url:
            assert seen.review["advice"][0].startswith(advice)


def test_a_job_that_holds_no_gpu_has_no_gpu_figures_or_plots(store_url):
    job = running(Allocation(node="g1", cpus=8, mem=4 * GIB))
    with served(store_url, job, [GPU_NODE], [samples("g1", 8, gpus=gpus(0, 0, 0, 0))], accounted={}) as seen:
        period = {"since": START, "until": T0}
        routes = ("jobs/7", "users/ana")
        plots = [seen.client.get(f"/api/v1/{route}/history", params=period).json()["values"] for route in routes]
    assert "gpu" not in seen.shares and "gpus_used" not in seen.job
    assert not any("gpu" in name for name in seen.review["nodes"][0])
    assert [("cpus_used" in values, "gpus_used" in values) for values in plots] == [(True, False)] * 2


def test_who_holds_a_busy_gpu_is_looked_up_only_once_the_run_is_stored(store_url):
    first, second = samples("box9", 8, gpus=gpus(0.5, 0, 1, 0))[:2]
    with open_store(store_url, "hpc") as store:
        store.write_samples([(first, first.ts)])
        store.write_snapshot(snapshot(nodes=[GPU_NODE], jobs=[GPU_JOB]), START)
        store.write_samples([(second, second.ts)])
        assert store.query("SELECT gpus, gpus_used FROM job_samples ORDER BY seq") == [(None, None), (0, 0.5)]


@pytest.mark.parametrize("accounted", [None, {"cpu_s": 8 * SECONDS}])
def test_nodes_whose_host_names_differ_keep_their_own_shares(store_url, accounted):
    job = running(Allocation(node="a", cpus=1, mem=4 * GIB), Allocation(node="b", cpus=7, mem=12 * GIB))
    nodes = [Node(name="a", hostname="rack1-3", available=True), Node(name="b", hostname="rack2-8", available=True)]
    with served(store_url, job, nodes, [samples("rack1-3.example.org", 1), samples("rack2-8", 7)], accounted) as seen:
        by_node = [(each["node"], each["cpu_efficiency"], each["mem_efficiency"]) for each in seen.review["nodes"]]
    assert by_node == [("a", 1, 0.75), ("b", 1, 0.25)]
    assert seen.job["cpu_efficiency"] == seen.shares["cpu"] == 1


def test_a_share_of_a_node_that_nobody_stated_is_not_guessed(store_url):
    job = replace(running(Allocation(node="a"), Allocation(node="b")), cpus=8)
    with served(store_url, job, [], [samples("a", 1), samples("b", 7)], accounted={}) as seen:
        assert [each.get("cpu_efficiency") for each in seen.review["nodes"]] == [None, None]
        assert seen.shares["cpu"] == 1


def random_run(rng, number):
    """Return a run's record and samples, with each value unknown, zero, small or large."""
    hosts = [f"n{number}-{index}" for index in range(rng.choice([1, 1, 2, 3]))]
    seconds, ended = rng.choice([0, 7, 600, SECONDS]), rng.random() < 0.7
    job = Job(
        id=str(number),
        state="completed" if ended else "running",
        submit=START,
        start=START,
        end=START + seconds * 1000 if ended else None,
        time_used=rng.choice([None, seconds * 0.9]) if ended else None,
        time_suspended=rng.choice([None, None, 5, 700]),
        cpus=8,
        mem=16 * GIB,
        nodes=rng.choice([None, 1, len(hosts)]),
        allocations=[Allocation(node=host) for host in hosts] if rng.random() < 0.7 else [],
        cpu_s=rng.choice([None, 0, 3, 400, 5000]),
        mem_peak=rng.choice([None, 0, GIB, 9 * GIB]),
        mem_peak_task=rng.choice([None, GIB, 5 * GIB]),
        failed_step_state=rng.choice([None, None, None, "failed", "out_of_memory"]),
    )
    taken = []
    for host in hosts[: rng.choice([0, 1, 3, 3])]:
        use = part(job.id, since=START, cpu_s=rng.choice([None, 0, 6, 700, 4000]), mem=rng.choice([None, 2 * GIB]))
        use.mem_cache, use.mem_kernel_peak = rng.choice([None, GIB, 6 * GIB]), rng.choice([None, 2 * GIB, 4 * GIB])
        use.oom_kills = rng.choice([None, 0, 0, 0, 1])
        taken.append(sample(host, ts=START + rng.choice([0, 3, seconds // 2, seconds + 9]) * 1000, jobs=[use]))
    return job, taken


def test_the_rules_in_sql_and_in_python_agree(store_url):
    rng = random.Random(1)
    runs = [random_run(rng, number) for number in range(400)]
    with open_store(store_url, "hpc") as store:
        store.write_samples((each, each.ts) for _, taken in runs for each in taken)
        store.write_snapshot(snapshot(jobs=[job for job, _ in runs if not job.end]), T0)
        store.write_runs(FinishedRun(v=1, cluster="hpc", scheduler="pbs", ts=T0, job=job) for job, _ in runs if job.end)
        store.roll_up()
        rows = list(usage_report(store, ReportRequest(by=["job"]), ReportSettings()).rows)
        states = [run_state(*store.job_runs(row["job"]), T0) for row in rows]
        listed = list(list_runs(store, RunsRequest(sort="waste"), ReportSettings()))
    wasted = {run.id: run.wasted_core_hours for run in listed if run.wasted_core_hours}
    assert [*wasted.values()] == sorted(wasted.values(), reverse=True)
    assert wasted == pytest.approx(
        {row["job"]: hours for row in rows if (hours := row.get("wasted_core_hours"))}, abs=1e-3
    )
    assert len(rows) == len(runs)
    compared = 0
    for row, state in zip(rows, states, strict=True):
        assert state.cpu_s == pytest.approx(row["cpu_hours_used"] * 3600 if "cpu_hours_used" in row else None, abs=1e-4)
        if row["core_hours"]:  # a report weighs efficiency by time, so a run that took none has none
            compared += 1
            for name in ("cpu_efficiency", "mem_efficiency"):
                assert getattr(state, name) == pytest.approx(row.get(name), abs=1e-4), (name, runs[int(state.id)])
    assert compared > 200
