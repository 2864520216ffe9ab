"""Looks inside jobs, on a made-up machine and on real processes."""

import os
import time

import pytest

from nodetide_agent.node.inside import looker
from tests.node.live_cgroups import LiveCgroups
from tests.node.machine import MIB, SCOPE, Machine, values
from tests.services.processes import open_directory, wait_until

JOB = f"{SCOPE}/job_7"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(looker, "PATIENCE_S", 60)


def task(machine, pid, tid=None, name="gmx", state="R", ran=0.0, waited=0.0, threads=1, cpus="0-15", **more):
    """Write a process's files, or with `tid` those of one of its threads."""
    cpu, faults, start = more.pop("cpu", 0), more.pop("faults", 0), more.pop("start", 900)
    name = name if isinstance(name, bytes) else name.encode()
    counts = f"{faults} 0 {round(ran * 100)} 0 0 0 20 0 {threads} 0 {start} 0 2560"
    stat = f"{state} 1 1 1 0 -1 0 0 0 {counts} {'0 ' * 14}{cpu} 0"
    files = {
        "stat": b"%d (%s) %s" % (tid or pid, name, stat.encode()),
        "schedstat": f"{int(ran * 1e9)} {int(waited * 1e9)} 5",
    }
    files["status"] = f"Name:\tx\nUid:\t1500\t1500\nCpus_allowed_list:\t{cpus}"
    machine.write(f"proc/{pid}" + (f"/task/{tid}" if tid else ""), files | more)


def cgroup(machine, folder=JOB, cpu_s=0, mem=MIB, pids=(), **more):
    files = {"cpu.stat": f"usage_usec {int(cpu_s * 1e6)}", "memory.stat": f"anon {mem}\nfile 0\nshmem 0"}
    machine.write(folder, files | {"cgroup.procs": "\n".join(map(str, pids))} | more)


def test_pinned_threads_steps_and_programs(machine):
    def after(seconds):
        cgroup(machine, cpu_s=seconds, **{"cpuset.cpus": "0-15"})
        cgroup(machine, f"{JOB}/step_0", cpu_s=seconds, mem=700 * MIB, pids=[20, 21])
        cgroup(machine, f"{JOB}/step_batch", cpu_s=0.2, pids=[10])
        cgroup(machine, f"{JOB}/step_extern")
        task(machine, 10, name="bash", state="S")
        task(machine, 21, name="slurmstepd", state="S")
        task(machine, 20, ran=seconds, threads=16)
        for tid in range(20_000, 20_016):
            task(machine, 20, tid, name="worker", ran=seconds / 16, waited=seconds * 15 / 16, cpus="3")
        return machine.jobs(10)["7"].inside

    first, second = after(0), after(10)
    assert (first.seconds, first.cpus_used, first.threads.count, first.threads.busy) == (None, None, 17, 0)
    assert values(second, "seconds cpus cpus_used") == (10, 16, 1)
    assert values(second.threads, "running sleeping busy busy_cpus waiting program") == (16, 1, 16, 1, 15, "gmx")
    assert [values(step, "name cpu_s cpus_used mem") for step in second.steps] == [
        ("0", 10, 1, 700 * MIB),
        ("batch", 0.2, 0, MIB),
    ]
    assert [values(program, "name procs cpus_used mem") for program in second.programs] == [("gmx", 1, 1, 10 * MIB)]


def test_a_job_is_looked_at_in_its_first_samples_and_less_often_once_it_is_steady(machine):
    cgroup(machine, pids=[10])
    task(machine, 10)
    assert [second for second in range(0, 220, 10) if machine.jobs(10)["7"].inside] == [0, 10, 30, 120, 210]


def test_it_can_be_turned_off(tmp_path):
    with Machine(tmp_path, skip=["inside"]) as machine:
        cgroup(machine, pids=[10])
        task(machine, 10)
        assert machine.jobs()["7"].inside is None


def test_throttling_swap_remote_memory_files_and_what_blocked_threads_wait_on(machine):
    machine.write("sys/devices/system/node", {"node0/cpulist": "0-7", "node1/cpulist": "8-15", "node2/cpulist": ""})

    def after(seconds):
        files = {
            "cpu.stat": f"usage_usec {seconds}000000\nnr_periods {seconds * 10}\nnr_throttled {seconds * 8}",
            "memory.swap.current": 64 * MIB,
            "memory.numa_stat": "anon N0=100 N1=700 N2=200\nfile N0=9000 N1=0 N2=0",
        }
        cgroup(machine, pids=[10, 11], **files)
        task(
            machine, 10, ran=seconds, cpu=2, faults=seconds * 300, io=f"rchar: {seconds * 5000}\nwchar: {seconds * 70}"
        )
        task(machine, 11, name=b"we) ird\xff", state="D", ran=3, wchan="nfs_wait_bit_killable", io="rchar: 1\nwchar: 1")
        return machine.jobs(10)["7"].inside

    after(0)
    look = after(10)
    assert values(look, "throttled mem_swap major_faults mem_remote") == (0.8, 64 * MIB, 300, 0.7)
    assert values(look, "file_read_rate file_write_rate") == (5000, 70)
    assert values(look.threads, "blocked stuck program wait_channel") == (
        1,
        1,
        "we) ird\ufffd",
        "nfs_wait_bit_killable",
    )


def test_too_many_threads_are_sampled_within_the_budget_and_that_is_said(machine, monkeypatch):
    monkeypatch.setattr(looker, "THREADS_A_MINUTE", 100)
    cgroup(machine, pids=[10])
    cgroup(machine, f"{SCOPE}/job_8", pids=[11])
    task(machine, 10, threads=600)
    task(machine, 11)
    for tid in range(1000, 1600):
        task(machine, 10, tid, state="R" if tid % 2 else "S")
    machine.take()
    many, few = (job.inside.threads for _, job in sorted(machine.jobs().items()))
    assert (many.count, many.read, few.count, few.read) == (600, 99, 1, None)
    assert many.running == pytest.approx(300, rel=0.1)


def test_a_process_that_is_stuck_in_the_kernel_delays_no_sample_and_costs_only_itself(machine, monkeypatch):
    monkeypatch.setattr(looker, "PATIENCE_S", 0.05)
    monkeypatch.setattr(looker, "HUNG_AFTER_S", 0.2)
    cgroup(machine, pids=[10, 11])
    task(machine, 10)
    task(machine, 11)
    with machine.hanging("proc/11/stat", then="gone"):
        assert machine.take().jobs[0].inside is None
        assert "process 11" in wait_until(lambda: machine.take().sources.get("inside"))
        assert wait_until(lambda: machine.take().jobs[0].inside).threads.count == 1
    wait_until(lambda: "inside" not in machine.take().sources)


def test_hidden_processes_leave_the_steps(machine):
    cgroup(machine)
    cgroup(machine, f"{JOB}/step_0", cpu_s=5, pids=[10])
    look = machine.jobs()["7"].inside
    assert (look.threads, look.programs, [step.name for step in look.steps]) == (None, [], ["0"])


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_real_processes_that_are_pinned_or_frozen():
    spin = f"taskset -c {min(os.sched_getaffinity(0))} sh -c 'while :; do :; done'"
    with open_directory("inside") as directory, LiveCgroups(directory) as cgroups, Machine(cgroups.root) as machine:
        for job in (1, 2):
            cgroups.add_job(job)
        cgroups.start(1, f"{spin} & {spin} & {spin} & sleep 0.3; echo; wait", "0").stdout.readline()
        cgroups.start(2, "echo; exec sleep 1d").stdout.readline()
        freezer = cgroups.folder("freezer", 2) / "freezer.state"
        freezer.write_text("FROZEN")
        try:
            wait_until(lambda: freezer.read_text() == "FROZEN\n")
            began = time.monotonic()
            machine.take()
            time.sleep(2)
            jobs = machine.jobs(time.monotonic() - began)
        finally:
            freezer.write_text("THAWED")
    pinned, frozen = jobs["1"].inside, jobs["2"].inside
    assert values(pinned.threads, "running busy busy_cpus program") == (3, 3, 1, "sh")
    # Each of the three is either on the CPU or waiting for it.
    assert pinned.cpus_used + pinned.threads.waiting == pytest.approx(3, abs=0.4)
    assert pinned.steps[0].cpus_used == pytest.approx(pinned.cpus_used, abs=0.1)
    assert values(frozen.threads, "blocked stuck") == (1, 1)
