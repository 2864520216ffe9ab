"""A sample as rows of the archive: the SQL tables' columns, and then every value that those leave out."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from nodetide_consumers.model.gpus import gpu_use
from nodetide_consumers.model.unrolled import reading, unrolled
from nodetide_consumers.store import sample_rows as sql
from nodetide_consumers.store.database import Row, storable
from nodetide_consumers.store.gpu_holders import NO_HOLDERS
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import JobSample, Sample

_LONG_WAITS = ("pressure.mem_full", "pressure.io_full")
_MORE_OF_A_NODE = (
    "age", "prior_boot", "agent_version", "sockets", "gpus_unread", "jobs_omitted", *_LONG_WAITS,
    "delivery.backlog", "delivery.dropped", "delivery.in_memory",
    "uname.sysname", "uname.release", "uname.machine", "uname.nodename",
    *(f"{of}.{way}" for of in ("swap", "net", "disk", "infiniband", "lustre", "nfs") for way in ("read", "write")),
    *(f"{of}.errors" for of in ("swap", "disk", "lustre", "nfs")),
)  # fmt: skip
_MORE_OF_A_JOB = ("kind", "io.errors", *_LONG_WAITS)


def _columns(fields: Iterable[str]) -> list[str]:
    return [field.replace(".", "_") for field in fields]


def _reader(fields: Iterable[str]) -> Callable[[Any], Row]:
    return unrolled("record", [f"return {', '.join(reading('record', field) for field in fields)}"])


NODE_COLUMNS = (*sql.NODE_COLUMNS, *_columns(_MORE_OF_A_NODE), "sources", "strays")
JOB_COLUMNS = (*sql.JOB_COLUMNS, *_columns(_MORE_OF_A_JOB), "gpu_uses")
GPU_COLUMNS = (*sql.GPU_COLUMNS, "pci")

_more_of_a_node, _more_of_a_job = _reader(_MORE_OF_A_NODE), _reader(_MORE_OF_A_JOB)
_NO_JSON = (None,)


def sample_rows(sample: Sample, taken: int) -> Mapping[str, list[Row]]:
    """Return the rows by table."""
    head = sql.row_head(sample.cluster, sample, taken, 0)
    node = sql.node_row(head, sample) + _more_of_a_node(sample) + _json(sample.sources) + _json(sample.strays)
    rows = {"node_samples": [node]}
    if sample.jobs:
        uses = gpu_use(sample, *NO_HOLDERS) if sample.gpus or any(job.gpus for job in sample.jobs) else {}
        shared = sql.job_rows(head, sample, uses)
        lives: Collection[JobSample] = sample.jobs
        if len(shared) < len(lives):
            lives = {(storable(job.id), job.since): job for job in lives}.values()
        rows["job_samples"] = [
            row + _more_of_a_job(job) + (_NO_JSON if job.gpus is None else _json(job.gpus))
            for row, job in zip(shared, lives, strict=True)
        ]
    if sample.gpus:
        gpus = {storable(gpu.uuid): gpu for gpu in sample.gpus}.values()
        rows["gpu_samples"] = [(*row, gpu.pci) for row, gpu in zip(sql.gpu_rows(head, sample), gpus, strict=True)]
    return rows


def _json(value: Any) -> Row:
    return _NO_JSON if value is None else (encode(value).decode(),)
