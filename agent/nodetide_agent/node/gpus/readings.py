"""What a GPU reader returns, and its division among jobs."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from nodetide_schemas.sample import Gpu, JobGpu, JobSample


class GpuProcess(msgspec.Struct):
    pid: int
    mem: int | None = None
    util: float | None = None


class GpuReading(msgspec.Struct):
    gpu: Gpu
    processes: list[GpuProcess] = []


def attribute_gpus(
    readings: Sequence[GpuReading], jobs: Sequence[JobSample], job_of: Callable[[int], str | None]
) -> None:
    """A job alone on a GPU has all its utilisation. On a shared one it has its processes', if the driver tells."""
    by_id = {job.id: job for job in jobs}
    parts: defaultdict[str, list[tuple[Gpu, JobGpu, int]]] = defaultdict(list)
    for reading in readings:
        users: defaultdict[str | None, list[GpuProcess]] = defaultdict(list)
        for process in reading.processes:
            users[job_of(process.pid)].append(process)
        for job_id, processes in users.items():
            if job_id not in by_id:
                continue
            use = JobGpu(uuid=reading.gpu.uuid)
            sizes = [process.mem for process in processes if process.mem is not None]
            shares = [process.util for process in processes if process.util is not None]
            if len(sizes) == len(processes):
                use.mem = sum(sizes)
            # NVML has no figures by process for a GPU on which none worked, but then the GPU's own says it all.
            if len(users) == 1 or reading.gpu.util == 0:
                use.util = reading.gpu.util
            elif len(shares) == len(processes):
                use.util = min(round(sum(shares), 4), 1.0)
            by_id[job_id].gpus = [*(by_id[job_id].gpus or ()), use]
            parts[job_id].append((reading.gpu, use, len(users)))
    for job_id, own in parts.items():
        _add_totals(by_id[job_id], own)


def _add_totals(job: JobSample, parts: list[tuple[Gpu, JobGpu, int]]) -> None:
    """Each part is a GPU, the job's use of it, and how many jobs use it."""
    job.gpu_power_w = _total([gpu.power_w and gpu.power_w * _share(gpu, use, users) for gpu, use, users in parts])
    if all(users == 1 for _, _, users in parts):
        job.gpus_sm_active = _total([gpu.sm_activity for gpu, _, _ in parts])
        job.gpus_tensor_active = _total([gpu.tensor_activity for gpu, _, _ in parts])
        job.gpus_mem_active = _total([gpu.mem_activity for gpu, _, _ in parts])


def _share(gpu: Gpu, use: JobGpu, users: int) -> float:
    return min(1.0, use.util / gpu.util) if gpu.util and use.util is not None else 1 / users


def _total(values: list[float | None]) -> float | None:
    return None if None in values else round(sum(filter(None, values)), 2)
