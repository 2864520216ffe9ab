"""What every back end promises, whichever scheduler is behind it."""

import getpass
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import pytest

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_consumers.standins.lrms.describe import describe
from nodetide_schemas.lrms import flaws, options_from_query
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Job, Snapshot, run_key
from tests.schedulers.clusters import PLAYED, SECRET
from tests.services.condor import RUNNING
from tests.services.processes import wait_until

DAY_MS = 86_400_000


class Workload(NamedTuple):
    running: str
    user: str
    cpus: int | None
    held: str | None
    finish: Callable[[], object]
    exit_code: int | None = 3


def until_told(lab):
    """A script that ends with status 3 when the returned function is called."""
    flag = lab.home("alice") / f"end-{now_ms()}"
    return f"while [ ! -e {flag.name} ]; do sleep 0.2; done; exit 3 # {SECRET}", flag.touch


@pytest.fixture
def workload(request, site):
    kind = request.param
    if kind in PLAYED:
        site.play(kind)
        suffix = ".0" if kind == "htcondor" else ""
        yield Workload(f"12{suffix}", "ana", 2, f"13{suffix}", lambda: None)
    elif kind == "gridengine":
        lab = request.getfixturevalue("sge")
        site.enter(kind, lab)
        script, finish = until_told(lab)
        running = lab.qsub(script, "-pe", "smp", "2", "-N", 'a|b<c>&"d', "-v", f"KEY={SECRET}\x01<&")
        held = lab.qsub("true", "-h", user="bob")
        lab.wait_for_state(running, "r")
        yield Workload(running, "alice", 2, held, finish)
    elif kind == "condor-lab":
        lab = request.getfixturevalue("condor")
        site.enter("htcondor", lab)
        script, finish = until_told(lab)
        asked = ("request_cpus=2", 'batch_name=a"},{"ClusterId":99', f"environment=KEY={SECRET}", f"arguments={SECRET}")
        running = lab.submit(script, *asked)
        held = lab.submit("true", "hold=true", user="bob")
        lab.wait_for_state(running, RUNNING)
        wait_until(lambda: "Claimed" in lab.run("condor_status", "-af", "State").stdout, what="the collector to know")
        yield Workload(f"{running}.0", "alice", 2, f"{held}.0", finish)
    elif kind == "slurm":
        lab = request.getfixturevalue("slurm")
        site.enter(kind, lab)
        script, finish = until_told(lab)
        # With --export, 26.05 logs in as the user to fetch an environment, and requeues the job if it cannot, as here.
        request.getfixturevalue("monkeypatch").setenv("KEY", SECRET)
        running = lab.sbatch(script, "-c2", "--mem=100", "-J", "a|b\n99|c")
        held = lab.sbatch("true", "--hold", user="bob")
        lab.wait_for_state(running, "RUNNING")
        yield Workload(running, "alice", 2, held, finish)
    else:
        site.flags |= {"poll.scheduler": "fork", "agent.node": "laptop"}
        command = ["sh", "-c", "read line", SECRET]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, env={"KEY": SECRET}) as session:
            yield Workload(f"laptop:{session.pid}", getpass.getuser(), None, None, session.communicate, None)


LABS = [
    "gridengine",
    pytest.param("slurm", marks=pytest.mark.slurm),
    pytest.param("condor-lab", marks=pytest.mark.condor),
]


@pytest.mark.parametrize("workload", [*PLAYED, *LABS, "fork"], indirect=True)
def test_a_job_is_followed_from_the_queue_to_its_finished_record(workload, site):
    poller = site.poller()
    snapshot = poller.poll()

    assert {name: source.error for name, source in snapshot.sources.items() if source.error} == {}
    assert snapshot.scheduler_version
    msgspec.json.decode(msgspec.json.encode(snapshot), type=Snapshot)
    jobs = {job.id: job for job in snapshot.jobs}
    nodes = {node.name: node for node in snapshot.nodes}
    assert (len(jobs), len(nodes)) == (len(snapshot.jobs), len(snapshot.nodes))
    job = jobs[workload.running]
    assert (job.state, job.user, job.cpus, job.end) == ("running", workload.user, workload.cpus, None)
    assert job.submit <= job.start
    (part,) = job.allocations
    assert part.cpus == nodes[part.node].cpus_alloc == workload.cpus
    assert nodes[part.node].available
    assert set(job.queues) <= set(nodes[part.node].queues) <= {queue.name for queue in snapshot.queues}
    if workload.held:
        held = jobs[workload.held]
        assert (held.state, held.held, held.start, held.allocations, held.cpus) == ("pending", True, None, [], 1)
        assert {job.id for job in snapshot.jobs if not job.end} == {workload.running, workload.held}

    options = options_from_query(snapshot.scheduler, job.queues, [workload.user], [job.id, "404404404"])
    description = describe(snapshot, options, {})
    assert list(flaws(description, options)) == []
    assert [each["status"] for each in description["jobs"].values()] == ["R", "EXECUTED"]

    def finished():
        if snapshot.scheduler == "fork":
            poller.poll()
        runs = poller.backend.finished_runs(job.submit - 1000, job.submit + DAY_MS)
        # Slurm can record a short job's end before its partition.
        return [run for run in runs if run.id == job.id and run.queues]

    workload.finish()
    (run,) = wait_until(finished, what="the finished record", ignore=(SchedulerError,))  # before the log exists
    msgspec.json.decode(msgspec.json.encode(run), type=Job)
    assert (run.user, run.cpus, run.queues, run.exit_code) == (job.user, job.cpus, job.queues, workload.exit_code)
    assert run.state == ("failed" if workload.exit_code else "completed")
    assert [part.node for part in run.allocations] == [part.node]
    assert run.end >= run.start
    if snapshot.scheduler == "gridengine":
        # The master notes when it sent the job, and the execution host when it began it.
        assert run.submit == job.submit and 0 <= run.start - job.start < 60_000
    else:
        assert run_key(run) == run_key(job)
    assert SECRET.encode() not in msgspec.json.encode([snapshot, run, description])


@pytest.mark.parametrize("kind", [*PLAYED, "gridengine", "slurm"])
@pytest.mark.parametrize("failure", ["echo cannot connect >&2; exit 1", "echo '<html>Bad gateway'"])
def test_a_failure_never_looks_like_an_empty_cluster(kind, failure, site):
    if kind in PLAYED:
        site.play(kind)
    else:
        site.flags["poll.scheduler"] = kind
        for name in ("qstat", "qhost", "qconf", "sinfo", "squeue", "scontrol", "sdiag", "sshare", "sacct", "sacctmgr"):
            site.script(name, "")
    site.break_commands(failure)

    sources = site.poller().poll().sources

    assert sources["jobs"].error and sources["nodes"].error
    assert "exit" not in failure or "cannot connect" in sources["jobs"].error
