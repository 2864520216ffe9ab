"""Runs inside the machine of capture.sh: known jobs in Slurm's v2 layout, read by the real sampler.

It prints the kernel's files, what the jobs themselves say they used, and the samples that were taken live.
"""

import json
import mmap
import os
import sys
import time
from pathlib import Path

import msgspec

from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.settings import Settings

MIB = 1 << 20
TOP = Path("/sys/fs/cgroup")
SCOPE = TOP / "system.slice/slurmstepd.scope"


def make_task(job, step, **limits):
    task = SCOPE / f"job_{job}/step_{step}/user/task_0"
    task.mkdir(parents=True)
    for folder in reversed(task.parents):
        if folder.is_relative_to(TOP):
            (folder / "cgroup.subtree_control").write_text("+cpu +cpuset +memory +io")
    for name, value in limits.items():
        (SCOPE / f"job_{job}" / name.replace("_", ".")).write_text(str(value))
    return task


def start(task, uid, work):
    """Run `work` in the cgroup, and return its pid with the CPU time that it says it used there."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, float(os.read(reader, 100) or "nan")
    (task / "cgroup.procs").write_text("0")
    began = time.process_time()
    os.setuid(uid)
    _held = work()
    os.write(writer, str(time.process_time() - began).encode())
    time.sleep(3600)


def hold(anonymous_mib, shared_mib=0):
    shared = mmap.mmap(-1, shared_mib * MIB or 1)
    for offset in range(0, shared_mib * MIB, mmap.PAGESIZE):
        shared[offset] = 1
    return b"x" * (anonymous_mib * MIB), shared


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def remove(folder):
    for child in folder.iterdir():
        if child.is_dir():
            remove(child)
    folder.rmdir()


def saved_files():
    paths = [TOP / "cgroup.controllers", *map(Path, ("/proc/stat", "/proc/meminfo", "/proc/vmstat"))]
    for job in SCOPE.glob("job_*"):
        paths += [*job.glob("*.*"), *job.glob("step_*/**/cgroup.procs")]
    for listing in SCOPE.glob("**/cgroup.procs"):
        paths += [Path(f"/proc/{pid}/status") for pid in listing.read_text().split()]
    return {str(path)[1:]: path.read_text() for path in paths if path.stat().st_mode & 0o444}


def main():
    sampler = Sampler(Settings(), "guest")
    samples = {}

    def take(name):
        samples[name] = msgspec.to_builtins(sampler.take("guest", len(samples)))

    SCOPE.mkdir(parents=True)
    take("idle")
    start(make_task(1, "batch", memory_max=256 * MIB, cpuset_cpus=0), 1501, lambda: hold(100, 32))
    _, cpu_s = start(make_task(2, "batch", cpu_max="150000 100000"), 1502, lambda: burn(3))
    start(make_task(3, "batch", memory_max=50 * MIB), 1503, lambda: None)
    short_job, _ = start(make_task(4, "batch"), 1504, lambda: burn(1))
    take("started")

    victim, _ = start(make_task(3, 0), 1503, lambda: hold(200))
    victim_status = os.waitpid(victim, 0)[1]
    remove(SCOPE / "job_3/step_0")
    os.kill(short_job, 9)
    os.waitpid(short_job, 0)
    remove(SCOPE / "job_4")
    start(make_task(4, "batch"), 1505, lambda: None)
    take("finished")

    truth = {"kernel": os.uname().release, "job_2_cpu_s": cpu_s, "job_3_victim_signal": os.WTERMSIG(victim_status)}
    json.dump({"truth": truth, "samples": samples, "files": saved_files()}, sys.stdout)


if __name__ == "__main__":
    main()
