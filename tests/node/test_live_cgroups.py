"""Real cgroups with real processes."""

import json
import os
import resource

import pytest

from tests.node.live_cgroups import LiveCgroups
from tests.node.machine import MIB, Machine, values
from tests.services.processes import wait_until

EAT_MEMORY = "read; exec tail /dev/zero"


@pytest.fixture
def node(cgroups, tmp_path):
    with Machine(cgroups.root, state_dir=tmp_path) as machine:
        yield machine


def start_idle(cgroups, job, **options):
    cgroups.add_job(job, **options)
    cgroups.start(job, "echo; exec sleep 1d", uid=options.get("uid", 1500)).stdout.readline()


def test_jobs_are_noticed_in_the_next_sample_however_they_come_and_go(cgroups, node):
    assert node.jobs(after=1) == {}
    start_idle(cgroups, 1)
    assert set(node.jobs(after=1)) == {"1"}
    start_idle(cgroups, 2, uid=1501)
    assert set(node.jobs(after=1)) == {"1", "2"}
    cgroups.end_job(1)
    start_idle(cgroups, 3)
    assert set(node.jobs(after=1)) == {"2", "3"}
    cgroups.end_job(3)
    assert values(node.jobs(after=1)["2"], "uid procs") == (1501, 1)


def test_a_job_that_is_seen_halfway_through_its_start_has_its_memory_in_the_next_sample(cgroups, node):
    cgroups.folder("cpuacct", 1).mkdir(parents=True)
    assert node.jobs(after=1)["1"].mem is None
    cgroups.add_job(1, memory_limit=20 * MIB)
    assert values(node.jobs(after=1)["1"], "mem mem_limit") == (0, 20 * MIB)


def test_since_survives_a_restart_and_changes_with_the_cgroup(cgroups, node):
    start_idle(cgroups, 1)
    since = node.jobs()["1"].since
    node.restart_agent()
    assert node.jobs()["1"].since == since
    cgroups.end_job(1)
    start_idle(cgroups, 1)
    again = node.jobs(after=1)["1"]
    assert again.since > since and again.cpus_used is None
    node.restart_agent()
    cgroups.end_job(1)
    start_idle(cgroups, 1)
    assert node.jobs()["1"].since > again.since


def test_a_slot_that_is_made_again_before_its_job_is_named_starts_one_life(cgroups, node):
    cgroups.add_job(1)
    slot = cgroups.tops["cpuacct"] / "htcondor/condor_slot1@cn1"
    slot.mkdir(parents=True)
    assert set(node.jobs(after=1)) == {"1"}
    slot.rmdir()
    slot.mkdir()
    # The shell plays the starter, and its child the job.
    starter = cgroups.start(1, "printf condor_starter >/proc/$$/comm; sleep 1d & echo $!; wait")
    (slot / "cgroup.procs").write_bytes(starter.stdout.readline())
    node.write(f"var/lib/condor/execute/dir_{starter.pid}/htcondor", {".update.ad": 'JobId = "12.0"'})
    first = wait_until(lambda: node.jobs(after=0.01).get("12.0"))
    assert node.jobs(after=60)["12.0"].since == first.since


def test_ended_jobs_leave_no_descriptor_open(cgroups, node):
    node.take()
    before = len(os.listdir("/proc/self/fd"))
    for job in range(20):
        cgroups.add_job(job)
        assert list(node.jobs(after=1)) == [str(job)]
        cgroups.end_job(job)
    node.take()
    # The thread that writes down the jobs' lives may have its file open for a moment.
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before, timeout=10)


@pytest.mark.parametrize("step_is_gone", [False, True])
def test_an_oom_kill_in_a_step_counts_for_its_job(cgroups, node, step_is_gone):
    start_idle(cgroups, 1, memory_limit=20 * MIB)
    start_idle(cgroups, 2, memory_limit=20 * MIB)
    for _ in range(4):
        assert node.jobs(after=1)["1"].oom_kills == 0
    victim = cgroups.start(1, EAT_MEMORY, step=0)
    victim.stdin.write(b"\n")
    victim.stdin.flush()
    assert victim.wait(60) == -9
    if not step_is_gone:
        assert node.jobs(after=1)["1"].oom_kills == 1
    cgroups.remove_step(1, 0)
    for _ in range(2):
        assert {job.id: job.oom_kills for job in node.take().jobs} == {"1": 1, "2": 0}
        node.restart_agent()


@pytest.mark.full
def test_two_thousand_jobs_fit_in_the_usual_descriptor_limit(tmp_path, nodetide):
    with LiveCgroups(tmp_path, ("cpuacct", "memory")) as cgroups:
        for job in range(2000):
            cgroups.add_job(job)
        output = nodetide.run(
            *("sample", "--root", cgroups.root),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)),
            check=True,
        ).stdout
    sample = json.loads(output)
    assert set(sample["sources"].values()) == {"ok"}
    assert [(job["cpus_used"], job["mem"]) for job in sample["jobs"]] == [(0, 0)] * 2000
