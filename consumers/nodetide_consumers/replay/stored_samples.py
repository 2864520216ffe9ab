"""Stored rows as the samples that they came from, as far as the store keeps what rules read."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import json

from nodetide_consumers.replay.playback import PastMessage
from nodetide_consumers.store.insides import decode_look
from nodetide_consumers.store.sample_rows import GPU_COLUMNS, JOB_COLUMNS, NODE_COLUMNS
from nodetide_schemas.gpu_health import GpuHealth
from nodetide_schemas.sample import Gpu, JobGpu, JobSample, Pressure, Sample, Traffic

StoredRow = dict[str, Any]
ReadTable = Callable[[str, tuple[str, ...]], Iterator[StoredRow]]
"""Yields these columns of a table's rows, in the order in which they were taken."""

_TRAFFIC = ("swap", "net", "disk", "infiniband", "lustre", "nfs")
_NODE_AS_STORED = [
    name for name in NODE_COLUMNS if name in Sample.__struct_fields__ and name not in ("gpus", "jobs", "extra")
]
_JOB_AS_STORED = [
    name for name in JOB_COLUMNS if name in JobSample.__struct_fields__ and name not in ("gpus", "mem", "inside")
]
_GPU_AS_STORED = [name for name in GPU_COLUMNS if name in Gpu.__struct_fields__ and name not in ("throttled", "health")]
# Utilisation is stored as a sum for each job, and other jobs' processes can be on its GPUs too.
_UTIL_TOLERANCE = 0.1


def stored_samples(read: ReadTable) -> Iterator[PastMessage]:
    tables = read("node_samples", NODE_COLUMNS), read("job_samples", JOB_COLUMNS), read("gpu_samples", GPU_COLUMNS)
    taken = itemgetter("taken")
    held_before: dict[str, dict[str, list[str]]] = {}
    for at, rows in groupby(merge(*tables, key=taken), taken):
        by_sample: dict[tuple[str, str, int], list[StoredRow]] = defaultdict(list)
        for row in rows:
            by_sample[row["node"], row["epoch"], row["seq"]].append(row)
        for _, (node, *parts) in sorted(by_sample.items(), key=itemgetter(0)):
            if "load1" in node:  # otherwise retention has removed the node's row, and not yet the others
                gpus = sorted((_gpu(row) for row in parts if "uuid" in row), key=lambda gpu: gpu.minor or 0)
                jobs = [row for row in parts if "job" in row]
                held = held_before[node["node"]] = _find_gpus(jobs, gpus, held_before.get(node["node"], {}))
                yield _sample(node, [_job(row, held.get(row["job"])) for row in jobs], gpus), at


def _sample(row: StoredRow, jobs: list[JobSample], gpus: list[Gpu]) -> Sample:
    traffic: StoredRow = {kind: _traffic(row, kind) for kind in _TRAFFIC}
    return Sample(
        v=1,
        interval=row["interval_s"],
        load=None if row["load1"] is None else (row["load1"], row["load5"], row["load15"]),
        pressure=_pressure(row),
        gpus=gpus or None,
        gpus_unread=not gpus,  # the store does not say why a node has none
        extra=row["extra"] and json.decode(row["extra"]),
        jobs=None if row["jobs"] is None else jobs,
        **{name: row[name] for name in _NODE_AS_STORED},
        **traffic,
    )


def _job(row: StoredRow, uuids: list[str] | None) -> JobSample:
    return JobSample(
        id=row["job"],
        user=row["user_name"],
        mem=row["mem"] and row["mem"] - (row["mem_swap"] or 0),  # the stored figure includes swap
        io=_traffic(row, "io"),
        pressure=_pressure(row),
        inside=row["inside"] and decode_look(row["inside"]),
        gpus=[JobGpu(uuid=uuid) for uuid in uuids] if uuids else None,
        **{name: row[name] for name in _JOB_AS_STORED},
    )


def _gpu(row: StoredRow) -> Gpu:
    throttled = None if row["throttled"] is None else list(filter(None, row["throttled"].split(",")))
    health = row["health"] and json.decode(row["health"], type=GpuHealth)
    return Gpu(throttled=throttled, health=health, **{name: row[name] for name in _GPU_AS_STORED})


def _traffic(row: StoredRow, kind: str) -> Traffic:
    return Traffic(read_rate=row[f"{kind}_read_rate"], write_rate=row[f"{kind}_write_rate"])


def _pressure(row: StoredRow) -> Pressure:
    return Pressure(cpu=row["pressure_cpu"], mem=row["pressure_mem"], io=row["pressure_io"])


def _find_gpus(jobs: list[StoredRow], gpus: list[Gpu], before: dict[str, list[str]]) -> dict[str, list[str]]:
    """The store has how many GPUs a job used and their summed utilisation, so find the devices that add up to that."""
    free = {gpu.uuid: gpu for gpu in gpus if gpu.uuid not in {each.parent for each in gpus}}
    found: dict[str, list[str]] = {}
    users = [row for row in jobs if row["gpus"]]
    for row in users:
        kept = [free[uuid] for uuid in before.get(row["job"], ()) if uuid in free]
        used = sum(gpu.util or 0 for gpu in kept)
        if len(kept) == row["gpus"] and (row["gpus_used"] is None or abs(used - row["gpus_used"]) <= _UTIL_TOLERANCE):
            found[row["job"]] = [free.pop(gpu.uuid).uuid for gpu in kept]
    for row in users:
        if row["job"] not in found:
            found[row["job"]] = _take_nearest(free, row["gpus"], row["gpus_used"] or 0.0)
    return found


def _take_nearest(free: dict[str, Gpu], count: int, used: float) -> list[str]:
    taken = []
    for left in range(min(count, len(free)), 0, -1):
        # A GPU with a process on it holds some memory, which tells it from an untouched one that is as idle.
        *_, uuid = min((abs((gpu.util or 0) - used / left), -(gpu.mem_used or 0), gpu.uuid) for gpu in free.values())
        used -= free.pop(uuid).util or 0
        taken.append(uuid)
    return taken
