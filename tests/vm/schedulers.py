"""The guest's two schedulers behind one small interface, and the jobs of known use that they run."""

import json
import secrets
from pathlib import PurePosixPath


class Slurm:
    name = "slurm"

    def submit(self, site, user, arguments, mib):
        return site.run(f"sbatch --parsable --mem={mib}M --wrap 'exec python3 {arguments}'", user=user).strip()

    def job_cgroup(self, task_cgroup):
        return next(path for path in task_cgroup.parents if path.parent.name.endswith("slurmstepd.scope"))

    def seconds_run(self, site, job):
        start, end = site.run(f"SLURM_TIME_FORMAT=%s squeue -h -t all -j {job} -o '%S %e'").split()
        return int(end) - int(start)


class Htcondor:
    name = "htcondor"

    def submit(self, site, user, arguments, mib):
        lines = ["executable = /usr/bin/python3", f"arguments = {arguments}", f"request_memory = {mib}"]
        lines += ["transfer_executable = false", "queue"]
        return site.run("condor_submit -terse", user=user, input="\n".join(lines).encode()).split()[0]

    def job_cgroup(self, task_cgroup):
        return task_cgroup.parent

    def seconds_run(self, site, job):
        return float(site.run(f"condor_history {job} -limit 1 -af RemoteWallClockTime"))

    def ad(self, site, job):
        (ad,) = json.loads(site.run(f"condor_q -json {job}"))
        return ad


class KnownJob:
    """known_use.py as a job. It asks for one CPU and `mib_asked`, and uses `cpus` and `mib`."""

    def __init__(self, site, scheduler, user, cpus, mib, mib_asked):
        self.user, self.cpus, self.mib, self.mib_asked = user, cpus, mib, mib_asked
        self._site, self._scheduler = site, scheduler
        self._files = f"/home/{user}/{secrets.token_hex(4)}"
        self.id = scheduler.submit(site, user, f"/srv/known_use.py {self._files} {cpus} {mib}", mib_asked)

    def tell(self, order):
        self._site.run(f"touch {self._files}.{order}")

    def kernel_count(self):
        """The CPU seconds, and the bytes that cannot be reclaimed, in the job's cgroup."""
        cgroup = self._scheduler.job_cgroup(PurePosixPath(self._site.run(f"cat {self._files}.cgroup")))
        counts = dict(map(str.split, self._site.run(f"cat {cgroup}/cpu.stat {cgroup}/memory.stat").splitlines()))
        return int(counts["usage_usec"]) / 1e6, int(counts["anon"]) + int(counts["shmem"])
