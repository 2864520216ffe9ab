"""The poller on a real pool. TEST_CONDOR=sid runs these on the newest release."""

import time

import pytest

from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import run_key
from tests.htcondor.workload import Worker
from tests.schedulers.clusters import Site
from tests.services.condor import HELD
from tests.services.processes import wait_until

MIB = 2**20


@pytest.fixture
def poller(condor, tmp_path, monkeypatch):
    return Site(tmp_path / "site").install(monkeypatch).enter("htcondor", condor).poller()


def listed(poller):
    """Poll, and insist that a healthy pool loses nothing."""
    snapshot = poller.poll()
    assert {name: source for name, source in snapshot.sources.items() if source.error or source.unreadable} == {}
    return {job.id: job for job in snapshot.jobs}


@pytest.mark.full
@pytest.mark.parametrize("epoch_history", ["$(SPOOL)/epoch_history", ""], ids=["with epochs", "without"])
def test_each_run_of_an_evicted_job_has_its_own_record(condor, poller, epoch_history):
    since, seen = now_ms() - 1000, []
    with condor.configured(JOB_EPOCH_HISTORY=epoch_history, PID_SNAPSHOT_INTERVAL=1):
        worker = Worker(condor, [2.3, 4.3, 1.3])
        for number, end in enumerate([worker.evict, worker.evict, worker.finish], 1):
            worker.wait_for_run(number)
            seen.append(listed(poller)[worker.id])
            time.sleep(3)  # HTCondor knows only what it has seen of the job's processes, once a second here.
            end()
        runs = sorted(
            (run for run in poller.backend.finished_runs(since, now_ms()) if run.id == worker.id), key=run_key
        )

    assert list(map(run_key, runs)) == list(map(run_key, seen))
    assert [(run.state, run.restarts) for run in runs] == [("requeued", 0), ("requeued", 1), ("completed", 2)]
    assert [run.cpu_s for run in runs] == [int(user) + int(system) for user, system in worker.used]
    assert [run.node_list for run in runs] == ["node1"] * 3
    wall = float(condor.run("condor_history", worker.id, "-af", "RemoteWallClockTime").stdout)
    assert sum(run.time_used for run in runs) == pytest.approx(wall, abs=3)


def test_waiting_jobs_are_counted_with_their_requests_and_the_meaning_of_their_holds(condor, poller):
    expressions = ("request_memory=ifThenElse(MemoryUsage isnt undefined, MemoryUsage * 2, 300)", "request_cpus=1 + 1")
    computed = condor.submit("true", *expressions, "hold=true")
    forged = condor.submit("true", f'request_memory=strcat("1\\n{computed}.0 9 9", "")', "hold=true")
    factory = condor.submit("true", "max_materialize=2", "requirements=false", "request_memory=200", queue=50)
    lost_output = condor.submit("true", "should_transfer_files=yes", "transfer_output_files=missing", user="bob")
    condor.wait_for_state(lost_output, HELD)
    wait_until(lambda: condor.attribute(f"{factory}.1", "JobStatus"), what="the factory's first jobs")

    jobs = listed(poller)

    job = jobs[f"{computed}.0"]
    assert (job.cpus_req, job.mem_req, job.reason) == (2, 300 * MIB, "held (code 15): it was submitted on hold")
    assert jobs[f"{forged}.0"].mem_req == MIB  # HTCondor reads the number that the text begins with
    assert jobs[f"{lost_output}.0"].reason == "held (code 12): its output files could not be transferred"
    tasks = [job for job in jobs.values() if job.array_id == factory]
    assert sum(task.count for task in tasks) == 50
    assert {(task.state, task.held, task.mem) for task in tasks} == {("pending", False, 200 * MIB)}

    condor.run("condor_hold", factory)
    assert sum(job.count for job in listed(poller).values() if job.array_id == factory and job.held) == 50


@pytest.mark.full
def test_time_suspended_is_no_part_of_a_run(condor, poller):
    since, worker = now_ms() - 1000, Worker(condor, [0.3])
    worker.wait_for_run(1)
    condor.run("condor_suspend", worker.id)
    wait_until(lambda: listed(poller)[worker.id].state == "suspended")
    time.sleep(5)
    condor.run("condor_continue", worker.id)
    wait_until(lambda: listed(poller)[worker.id].state == "running")
    worker.finish()
    (run,) = (run for run in poller.backend.finished_runs(since, now_ms()) if run.id == worker.id)
    assert run.time_suspended >= 4
    assert run.time_used + run.time_suspended == (run.end - run.start) / 1000
