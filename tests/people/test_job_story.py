"""What `job` says of suspensions, requeues, components, reused ids and waits is true."""

import pyarrow.parquet
import pytest

from nodetide_agent.poller.suspensions import Suspensions
from nodetide_consumers.advice.review import review_job
from nodetide_consumers.advice.site import Site
from nodetide_consumers.model.job_totals import run_state
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store import open_store
from nodetide_schemas.scheduler import Job, Queue
from nodetide_schemas.settings.report import ReportSettings
from nodetide_schemas.state import JobDetail, JobState
from tests.history import make
from tests.live.serving import example_live, serving
from tests.people.test_advice import GIB, HOUR, NOW, START, review, run, shares, usage


@pytest.mark.parametrize("time_used_is_current", [True, False], ids=["Slurm", "the others"])
def test_time_suspended_is_neither_run_time_nor_charged(store_url, time_used_is_current):
    """It runs for a minute, is suspended for three, runs for another, and is suspended until it vanishes."""
    states = ["running", *["suspended"] * 3, "running", *["suspended"] * 3]
    suspensions = Suspensions(time_used_is_current)
    with open_store(store_url, "c") as store:
        for minute, state in enumerate(states):
            job = make.job(state=state, cpus=60, time_used=60.0 * states[:minute].count("running"), time_limit=600)
            suspensions.add_to([job], now := make.T0 + minute * make.MINUTE)
            store.write_snapshot(make.snapshot([job]), now)
        detail = JobDetail(job=JobState(id="7", state=job.state), scheduled=job)
        assert review_job(detail, Site(), now + 20_000).outcome.startswith("Suspended after 2m 00s. That leaves out 5m")
        store.write_snapshot(make.snapshot([]), now + make.MINUTE)
        (row,) = usage_report(store, ReportRequest(), ReportSettings()).rows
    assert row["core_hours"] == 2


def pending(runs=(), site=None, **fields):
    job = Job(**{"id": "7", "state": "pending", "submit": START} | fields)
    return review_job(
        JobDetail(job=JobState(id="7", state="pending"), scheduled=job, runs=list(runs)), site or Site(), NOW
    )


def test_a_requeued_job_is_told_so_and_shows_its_first_run():
    first = run(state="requeued", node_list="n0")
    result = pending([first], submit=first.job.end, restarts=1, reason="BeginTime", not_before=first.job.end + 120_000)
    assert "put back in the queue" in result.outcome
    assert result.earlier_runs == ["Started on n0 2h 00m ago. Put back in the queue after 1h 00m."]
    assert pending([run()], submit=NOW).earlier_runs == []  # another job, which had the same id


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"eligible": NOW - 60_000, "reason": "Priority"}, "Pending for 1m 00s. "),
        ({"held": True}, "Pending, and not yet free to start. It is on hold"),
        ({"depends_on": ["5", "6_2"], "reason": "Dependency"}, "It waits for jobs 5, 6_2, on which it depends."),
        ({"depends_on": ["5"], "reason": "DependencyNeverSatisfied"}, "It depends on job 5, and that can no longer"),
        ({"not_before": NOW + HOUR * 1000, "reason": "BeginTime"}, "before 2027-01-15 11:00:00 UTC, which is in 1h"),
        ({"time_limit": 72 * HOUR, "reason": "PartitionTimeLimit"}, "It asks for 3d 00h, and queue cpu allows 2d 00h"),
        ({"cpus": 64, "qos": "low", "reason": "QOSMaxCpuPerJobLimit"}, "64 CPUs, which is more than QOS low allows"),
    ],
)
def test_a_pending_job_names_what_keeps_it_back(fields, words):
    assert words in pending(site=Site(queue=Queue(name="cpu", available=True, time_limit=48 * HOUR)), **fields).outcome


def test_a_finished_job_waited_from_when_it_was_eligible():
    assert run_state(run(submit=START - 9000, eligible=START - 2000), NOW).waiting_since == START - 2000


def test_a_heterogeneous_jobs_components_add_up():
    result = review(*(run(usage(cpus, 8 * GIB), id=f"{cpus}", display_id=f"7+{cpus}", het_id="7") for cpus in (1, 3)))
    assert result.outcome == "A heterogeneous job of 2 components: 2 completed."
    assert result.efficiency[0].text == "4 of 32 CPUs on average" and shares(result)["memory"] == 16 / 128
    assert result.options == [] and result.advice[0].startswith("Component 7+1: ")


def task(array, number, id, days_ago, user, **fields):
    start = make.T0 - days_ago * make.DAY
    names = {"array_id": array, "array_task": number, "display_id": f"{array}_{number}"} if array else {}
    return make.finished(
        id, submit=start, start=start, end=start + make.HOUR, user=user, cluster="hpc", **names, **fields
    )


@pytest.fixture
def reused(store_url):
    """Array 4, whose ids an earlier array 4 and two plain jobs have had, and whose task 3 is job 4 itself."""
    with open_store(store_url, "hpc") as store:
        store.write_runs([task("4", 1, "5", 9, "ana"), task("4", 7, "9", 9, "ana"), task(None, 0, "6", 5, "ben")])
        store.write_runs([task(None, 0, "4", 4, "ben"), task(None, 0, "3", 0, "ana")])
        store.write_runs(task("4", number, id, 0, "ana") for number, id in ((1, "5"), (2, "6"), (3, "4")))
        store.write_samples((each, each.ts) for each in [
            make.sample(1, cluster="hpc", jobs=[make.part(id) for id in "3456"]),
            make.sample(1, epoch="old", start=make.T0 - 5 * make.DAY, cluster="hpc", jobs=[make.part("6", 1, "ben")]),
        ])  # fmt: skip
    return store_url


@pytest.mark.parametrize(
    ("typed", "ids"),
    [("4", "456"), ("4_3", "4"), ("4_2.batch", "6"), ("3.batch", "3"), ("3.0", "3"), ("6", "6")],
)
def test_an_id_means_the_same_latest_job_everywhere(reused, nodetide, typed, ids):
    with serving(example_live(store=reused, messages=[])) as client:
        detail = client.get(f"/api/v1/jobs/{typed}").json()
        assert client.get(f"/api/v1/jobs/{typed}/runs").json()
        assert client.get(f"/api/v1/jobs/{typed}/history").json()["times"]
    assert sorted((run["id"], run["user"]) for run in detail["runs"]) == [(id, "ana") for id in ids]
    nodetide.run("export", "out.parquet", "--store", reused, "--cluster", "hpc", "--job", typed, check=True)
    assert sorted(pyarrow.parquet.read_table(nodetide.directory / "out.parquet")["job"].to_pylist()) == list(ids)


def test_exporting_an_unknown_job_is_an_error(reused, nodetide):
    result = nodetide.run("export", "out.parquet", "--store", reused, "--cluster", "hpc", "--job", "4_9")
    assert result.returncode == 1 and "knows no job '4_9'" in result.stderr


def test_an_id_that_is_stored_as_typed_is_no_step_of_another_job(store_url):
    with open_store(store_url, "c") as store:
        store.write_runs([make.finished("3"), make.finished("3.0"), make.finished("4")])
        assert [[run.id for run in store.job_runs(typed)] for typed in ("3.0", "4.0")] == [["3.0"], ["4"]]
