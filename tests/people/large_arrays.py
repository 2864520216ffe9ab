"""Stores an array of any size, for tests and benchmarks."""

from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Allocation, FinishedRun, Job
from tests.live.examples import GIB, T0

FIRST_START = T0 - 20 * 3_600_000


def task(index, array=500_000, **fields):
    """By default it holds 4 CPUs and 16 GiB, and uses 1 and 1 for ten minutes."""
    start = FIRST_START + index * 100
    ids = {"id": str(array + 1 + index), "array_id": str(array), "array_task": index, "display_id": f"{array}_{index}"}
    times = {"submit": FIRST_START, "start": start, "end": start + 600_000, "time_limit": 36_000}
    held = {"cpus": 4, "mem": 16 * GIB, "nodes": 1, "allocations": [Allocation(node="n1")]}
    used = {"user": "ana", "name": "sweep", "state": "completed", "cpu_s": 600, "mem_peak": GIB}
    return Job(**ids | times | held | used | fields)


def finish(store, jobs):
    store.write_runs(FinishedRun(v=1, cluster=store.cluster, scheduler="slurm", ts=T0, job=job) for job in jobs)


def measure(store, jobs, samples=1, **used):
    """Store samples that span these runs, all of which are taken to start with the first."""
    parts = [JobSample(id=job.id, since=job.start, **{"mem": GIB, "cpus_used": 1.0} | used) for job in jobs]
    times = [jobs[0].start + (seq + 1) * 540_000 // samples for seq in range(samples)]
    head = {"v": 1, "cluster": store.cluster, "node": "n1", "epoch": jobs[0].id, "interval": 60}
    store.write_samples((Sample(**head, seq=seq, ts=ts, jobs=parts), ts) for seq, ts in enumerate(times))
