"""Samples with only the fields that one piece of work needs."""

from typing import Annotated, Any

from msgspec import Meta, Raw

from nodetide_consumers.model.measures import MEASURES
from nodetide_consumers.model.narrow import narrowed, retyped
from nodetide_schemas.limits import MAX_JOBS_PER_NODE
from nodetide_schemas.sample import JobSample, Sample

_MEASURED = {each.field.partition(".")[0] for each in MEASURES if each.live and each.field}
_OF_A_JOB = {"id", "kind", "uid", "user", "name", "since", "cpus", "mem_limit", "procs", "gpus", *_MEASURED}
_OF_A_NODE = ("cpus", "cpu_busy", "load", "mem_total", "mem_available", "power_w", "gpus", "jobs_omitted", "strays")


def _list_of(job: type[JobSample]) -> Any:
    return Annotated[list[job], Meta(max_length=MAX_JOBS_PER_NODE)] | None  # type: ignore[valid-type]


def with_jobs_as(job: type[JobSample]) -> type[Sample]:
    return retyped(Sample, jobs=_list_of(job))


Gist = narrowed(Sample, _OF_A_NODE, jobs=_list_of(narrowed(JobSample, _OF_A_JOB)))
"""What the summaries of nodes and jobs are made from."""

WithoutJobs = narrowed(Sample, set(Sample.__struct_fields__) - {"jobs"})

Checked = with_jobs_as(narrowed(JobSample, _OF_A_JOB, unknown=set(JobSample.__struct_fields__) - _OF_A_JOB))
"""Both of those. `serve` takes a sample if this much of it is valid, so a bad detail of a job costs only details."""

CheckedWithLooks = with_jobs_as(narrowed(JobSample, _OF_A_JOB, inside=Raw))
"""Each look inside a job is left as JSON, which is how it is kept."""
