"""Joins the parts of a job that has several cgroups on one machine, as under several slurmd."""

from nodetide_schemas.sample import JobSample

_ADDED = ("cpu_s", "cpus_used", "mem", "mem_shared", "mem_cache", "mem_swap", "mem_limit", "cpus", "oom_kills", "procs")


def merge_parts(parts: list[JobSample]) -> list[JobSample]:
    jobs: dict[str, JobSample] = {}
    for part in parts:
        job = jobs.setdefault(part.id, part)
        if job is not part:
            for name in _ADDED:
                values = getattr(job, name), getattr(part, name)
                setattr(job, name, None if None in values else sum(values))
            job.since = min(job.since, part.since)
            job.uid = job.uid or part.uid
            job.mem_kernel_peak = job.mem_charged = job.io = job.pressure = None
    return list(jobs.values())
