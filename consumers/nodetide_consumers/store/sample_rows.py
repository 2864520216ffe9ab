"""A sample as rows of `node_samples`, `job_samples` and `gpu_samples`, in the order of their columns."""

from collections.abc import Iterable
from typing import TypeVar

from nodetide_consumers.model.timing import taken_at
from nodetide_consumers.store.database import DAY_MS, LARGEST_INTEGER, Row, storable
from nodetide_schemas.sample import Gpu, JobGpu, JobSample, Pressure, Sample, Traffic

_Number = TypeVar("_Number", int, float)

_TRUSTED_SKEW_MS = 30_000
_LONGEST_BACKLOG_MS = 366 * DAY_MS
_SHORTEST_INTERVAL_S = 0.001
_NO_TRAFFIC = Traffic()
_NO_PRESSURE = Pressure()
_NO_GPUS = (None, None, None)


def place_in_time(sample: Sample, appended: int) -> int:
    """Return `taken`: the node's own time if its clock is right, or else the time by the broker's clock."""
    taken = taken_at(sample, appended)
    if appended - taken > _LONGEST_BACKLOG_MS:
        return appended
    return sample.ts if abs(sample.ts - taken) <= _TRUSTED_SKEW_MS else taken


def row_head(cluster: str, sample: Sample, taken: int, batch: int) -> Row:
    """Return the columns that a sample's node and job rows begin with."""
    interval = max(sample.interval, _SHORTEST_INTERVAL_S)
    return cluster, storable(sample.node), storable(sample.epoch), sample.seq, sample.ts, taken, batch, interval


def node_row(head: Row, s: Sample) -> Row:
    pressure = s.pressure or _NO_PRESSURE
    swap, net, disk = s.swap or _NO_TRAFFIC, s.net or _NO_TRAFFIC, s.disk or _NO_TRAFFIC
    infiniband, lustre, nfs = s.infiniband or _NO_TRAFFIC, s.lustre or _NO_TRAFFIC, s.nfs or _NO_TRAFFIC
    return (
        *head, s.uptime, s.cpus, s.cpu_s, s.cpu_busy, s.cpu_user, s.cpu_system, s.cpu_iowait, s.cpu_steal,
        *(s.load or (None, None, None)),
        s.mem_total, s.mem_available, s.mem_free, s.mem_cache, s.swap_total, s.swap_used,
        s.oom_kills, pressure.cpu, pressure.mem, pressure.io,
        swap.read_rate, swap.write_rate, net.read_rate, net.write_rate, disk.read_rate, disk.write_rate,
        infiniband.read_rate, infiniband.write_rate, lustre.read_rate, lustre.write_rate, nfs.read_rate, nfs.write_rate,
        net.errors, infiniband.errors, s.energy_j, s.power_w,
        *(_node_gpus(s.gpus) if s.gpus else (None, None, None, None)),
        None if s.jobs is None else min(len(s.jobs) + s.jobs_omitted, LARGEST_INTEGER),
        None if s.strays is None else min(sum(stray.procs for stray in s.strays), LARGEST_INTEGER),
    )  # fmt: skip


def job_rows(head: Row, sample: Sample) -> Iterable[Row]:
    """Return a row for each life of a job. Of a life that is listed twice, the last entry counts."""
    rows = {}
    for j in sample.jobs or ():
        io, pressure, job = j.io or _NO_TRAFFIC, j.pressure or _NO_PRESSURE, storable(j.id)
        rows[job, j.since] = head + (
            job, j.user and storable(j.user), j.name and storable(j.name), j.since, j.uid,
            j.cpus, j.cpu_s, j.cpus_used,
            mem_needed(j), j.mem_shared, j.mem_cache, j.mem_charged, j.mem_limit, j.mem_kernel_peak,
            j.oom_kills, j.procs, j.power_w, j.energy_j,
            io.read, io.write, io.read_rate, io.write_rate, pressure.cpu, pressure.mem, pressure.io,
        ) + (_job_gpus(j.gpus) if j.gpus else _NO_GPUS)  # fmt: skip
    return rows.values()


def mem_needed(job: JobSample) -> int | None:
    """Return the memory that a job needs. What is in swap would be in memory if there were room for it."""
    return None if job.mem is None else min(job.mem + (job.mem_swap or 0), LARGEST_INTEGER)


def gpu_rows(head: Row, sample: Sample) -> Iterable[Row]:
    rows = {}
    for g in sample.gpus or ():
        uuid = storable(g.uuid)
        rows[uuid] = (
            *head[:6], uuid, g.parent and storable(g.parent), g.model and storable(g.model),
            None if g.throttled is None else storable(",".join(g.throttled)),
            g.minor, g.util, g.mem_used, g.mem_total, g.power_w, g.power_limit_w, g.temperature_c, g.errors,
        )  # fmt: skip
    return rows.values()


def total(values: Iterable[_Number | None]) -> _Number | None:
    """Return the sum of what is known, or None if nothing is. A sum of integers still fits its column."""
    known = [value for value in values if value is not None]
    return min(sum(known), LARGEST_INTEGER) if known else None


def _node_gpus(devices: list[Gpu]) -> Row:
    whole = [gpu for gpu in devices if gpu.parent is None]  # a MIG device's memory is also its parent's
    shares = [gpu.util for gpu in whole if gpu.util is not None]
    util = sum(shares) / len(shares) if shares else None
    return len(whole), util, total(gpu.mem_used for gpu in whole), total(gpu.power_w for gpu in whole)


def _job_gpus(gpus: list[JobGpu]) -> Row:
    return len(gpus), total(gpu.util for gpu in gpus), total(gpu.mem for gpu in gpus)
