"""A sample as rows of `node_samples`, `job_samples` and `gpu_samples`."""

from collections.abc import Collection, Iterable, Mapping

from nodetide_consumers.model.arithmetic import storable_total
from nodetide_consumers.model.gpus import UNKNOWN_GPU_USE, GpuUse, whole_gpus
from nodetide_consumers.model.measures import MEASURES, mem_needed
from nodetide_consumers.model.unrolled import reading, unrolled
from nodetide_consumers.store.database import LARGEST_INTEGER, Row, storable
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import Pressure, Sample, Traffic

_SHORTEST_INTERVAL_S = 0.001
_NO_LOOK = (None,)
_NO_TRAFFIC = Traffic()
_NO_PRESSURE = Pressure()

# The measures that are stored just as they are sent, by column.
_AS_SENT = {each.name: reading("job", each.field) for each in MEASURES if each.field and each.name != "mem"}
_values_as_sent = unrolled("job", [f"return {', '.join(_AS_SENT.values())}"])

_HEAD = ("cluster", "node", "epoch", "seq", "ts", "taken", "batch", "interval_s")
NODE_COLUMNS = (
    *_HEAD, "uptime", "cpus", "cpu_s", "cpu_busy", "cpu_user", "cpu_system", "cpu_iowait", "cpu_steal",
    "load1", "load5", "load15",
    "mem_total", "mem_available", "mem_free", "mem_cache", "swap_total", "swap_used",
    "oom_kills", "pressure_cpu", "pressure_mem", "pressure_io",
    *(f"{of}_{way}_rate" for of in ("swap", "net", "disk", "infiniband", "lustre", "nfs") for way in ("read", "write")),
    "net_errors", "infiniband_errors", "energy_j", "power_w",
    "gpus", "gpu_util", "gpu_mem", "gpu_power_w", "jobs", "stray_procs", "extra",
)  # fmt: skip
JOB_COLUMNS = (
    *_HEAD,
    "job",
    "user_name",
    "name",
    "since",
    "uid",
    "mem",
    *_AS_SENT,
    "gpus",
    "gpus_used",
    "gpu_mem",
    "inside",
)
GPU_COLUMNS = (
    *_HEAD[:6], "uuid", "parent", "model", "throttled",
    "minor", "util", "mem_used", "mem_total", "power_w", "power_limit_w", "temperature_c", "errors",
    "energy_j", "sm_activity", "tensor_activity", "mem_activity", "nvlink_rate", "health",
)  # fmt: skip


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
        *(_node_gpus(s) if s.gpus else (None, None, None, None)),
        None if s.jobs is None else min(len(s.jobs) + s.jobs_omitted, LARGEST_INTEGER),
        None if s.strays is None else min(sum(stray.procs for stray in s.strays), LARGEST_INTEGER),
        encode({storable(series): value for series, value in s.extra.items()}).decode() if s.extra else None,
    )  # fmt: skip


def job_rows(head: Row, sample: Sample, gpus: Mapping[str, GpuUse]) -> Collection[Row]:
    """Return a row for each life of a job. Of a life that is listed twice, the last entry counts."""
    rows = {}
    for j in sample.jobs or ():
        job = storable(j.id)
        first = job, j.user and storable(j.user), j.name and storable(j.name), j.since, j.uid, mem_needed(j)
        inside = (encode(j.inside).decode(),) if j.inside else _NO_LOOK
        rows[job, j.since] = head + first + _values_as_sent(j) + gpus.get(j.id, UNKNOWN_GPU_USE) + inside
    return rows.values()


def gpu_rows(head: Row, sample: Sample) -> Iterable[Row]:
    rows = {}
    for g in sample.gpus or ():
        uuid = storable(g.uuid)
        rows[uuid] = (
            *head[:6], uuid, g.parent and storable(g.parent), g.model and storable(g.model),
            None if g.throttled is None else storable(",".join(g.throttled)),
            g.minor, g.util, g.mem_used, g.mem_total, g.power_w, g.power_limit_w, g.temperature_c, g.errors,
            g.energy_j, g.sm_activity, g.tensor_activity, g.mem_activity, g.nvlink_rate,
            g.health and encode(g.health).decode(),
        )  # fmt: skip
    return rows.values()


def _node_gpus(sample: Sample) -> Row:
    whole = whole_gpus(sample)
    shares = [gpu.util for gpu in whole if gpu.util is not None]
    util = sum(shares) / len(shares) if shares else None
    return len(whole), util, storable_total(gpu.mem_used for gpu in whole), storable_total(gpu.power_w for gpu in whole)
