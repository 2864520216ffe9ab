"""Real cgroups in Slurm's v1 layout, with real processes, out of sight of any other agent on the machine."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from tests.services.processes import NoCgroupV1, Unavailable, wait_until

CONTROLLERS = ("cpuacct", "memory", "cpuset", "freezer")
_TOP = Path("/sys/fs/cgroup")


class LiveCgroups:
    """`root` is for `--root`: it shows the real machine, but only these cgroups."""

    def __init__(self, directory, controllers=CONTROLLERS):
        self.root = Path(directory) / "root"
        name = f"nodetide-test-{os.urandom(4).hex()}"
        self.tops = {controller: _TOP / controller / name for controller in controllers}
        self._processes = {}

    def __enter__(self):
        if not all((top.parent / "tasks").exists() for top in self.tops.values()):
            raise NoCgroupV1("making cgroups needs cgroup v1")
        if not all(os.access(top.parent / "tasks", os.W_OK) for top in self.tops.values()):
            raise Unavailable("making cgroups needs root")
        mounts = self.root / "sys/fs/cgroup"
        mounts.mkdir(parents=True)
        for name in ("proc", "etc", "sys/class", "sys/devices"):
            (self.root / name).symlink_to(f"/{name}")
        for controller, top in self.tops.items():
            self._make(top)
            self._make(top / "slurm")
            (mounts / controller).symlink_to(top)
        return self

    def __exit__(self, *_):
        for job in list(self._processes):
            self._end_processes(job)
        for top in self.tops.values():
            _remove(top)

    def folder(self, controller, job, uid=1500):
        return self.tops[controller] / f"slurm/uid_{uid}/job_{job}"

    def add_job(self, job, uid=1500, memory_limit=None):
        for controller in self.tops:
            self._make(self.folder(controller, job, uid))
        if memory_limit:
            (self.folder("memory", job, uid) / "memory.limit_in_bytes").write_text(str(memory_limit))

    def start(self, job, script, step="batch", uid=1500):
        """Run a shell script as `uid` in a step of the job, and return its Popen."""
        tasks = [self.folder(controller, job, uid) / f"step_{step}/task_0" for controller in self.tops]
        for task in tasks:
            self._make(task)
        join = "".join(f"echo $$ >{task}/cgroup.procs && " for task in tasks)
        as_user = f'exec setpriv --reuid={uid} --regid={uid} --clear-groups bash -c "$0"'
        process = subprocess.Popen(
            ["sh", "-c", join + as_user, script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        self._processes.setdefault(job, []).append(process)
        return process

    def remove_step(self, job, step, uid=1500):
        for controller in self.tops:
            _remove(self.folder(controller, job, uid) / f"step_{step}")

    def end_job(self, job, uid=1500):
        self._end_processes(job)
        for controller in self.tops:
            _remove(self.folder(controller, job, uid))

    def _end_processes(self, job):
        for process in self._processes.pop(job, ()):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def _make(self, folder):
        if not folder.exists():
            self._make(folder.parent)
            folder.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())


def _remove(top):
    def is_gone():
        with contextlib.suppress(OSError):  # busy until its killed processes have left
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)
        return not top.exists()

    wait_until(is_gone, what=f"{top} to empty")
