"""What a Grid Engine job's `-l` requests come to."""

from collections.abc import Mapping
from itertools import pairwise

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import Fields
from nodetide_schemas.scheduler import Job

GPU_RESOURCES = ("gpu", "gpus", "ngpus", "gpu_card")
"""The names that sites give to their GPU consumable."""

Scopes = Mapping[str, str]
"""The `consumable` column of `qconf -sc`, by resource: YES is for each slot, JOB for the job, HOST for each host."""

_MEMORY_RESOURCES = ("m_mem_free", "h_rss", "mem_free", "h_vmem", "virtual_free", "h_data", "s_vmem")


def size(text: str | None) -> int | None:
    return values.size(text, decimal_lower_case=True)


def parse_scopes(complexes: str) -> dict[str, str]:
    rows = (line.split() for line in complexes.split("\n") if not line.startswith("#"))
    return {row[0]: row[5].upper() for row in rows if len(row) > 5}


def parse_requests(category: str) -> dict[str, str]:
    """Read the hard requests of a category such as `-q all.q -l gpu=2,h_rt=5 -soft -l arch=x`."""
    words = category.partition("-soft ")[0].split()
    lists = (value for option, value in pairwise(words) if option == "-l")
    return dict(item.partition("=")[::2] for items in lists for item in items.split(","))


def apply_requests(job: Job, requests: Fields, scopes: Scopes, parallel_environment: str | None) -> None:
    """Set the limits, memory and GPUs of a job whose slots and hosts are set."""
    if job.start:
        named = {name: requests[name] for name in (*_MEMORY_RESOURCES, *GPU_RESOURCES) if name in requests}
        job.submit_options = named | ({"pe": parallel_environment} if parallel_environment else {}) or None
    job.time_limit = values.duration(requests.get("h_rt") or requests.get("s_rt"))
    job.cpu_time_limit = values.duration(requests.get("h_cpu") or requests.get("s_cpu"))
    if name := next((name for name in _MEMORY_RESOURCES if name in requests), None):
        job.mem = job.mem_req = _spread(job, "mem", size(requests[name]), scopes.get(name, "YES"))
    if name := next((name for name in GPU_RESOURCES if name in requests), None):
        # Univa's resource maps add the chosen devices, as in `2(gpu0 gpu1)`.
        asked = values.count(requests[name].partition("(")[0])
        job.gpus = job.gpus_req = _spread(job, "gpus", asked, scopes.get(name, "JOB"))


def _spread(job: Job, resource: str, asked: int | None, scope: str) -> int | None:
    """Share a request among the job's hosts, the first of which leads it, and return the total."""
    if asked is None:
        return None
    for position, part in enumerate(job.allocations):
        copies = {"JOB": int(position == 0), "HOST": 1}.get(scope, part.cpus)
        setattr(part, resource, values.times(asked, copies))
    return values.times(asked, {"JOB": 1, "HOST": len(job.allocations) or 1}.get(scope, job.cpus))
