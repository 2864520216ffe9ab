"""The `jobs` of the LRMS description."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from nodetide_consumers.model.job_ids import JobIndex
from nodetide_consumers.model.run_figures import elapsed
from nodetide_schemas.lrms import Measured
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Snapshot

_STATUS = {"pending": "Q", "configuring": "R", "running": "R", "suspended": "S", "requeued": "Q", "unknown": "O"}
_MOST_TELLING_FIRST = ("R", "S", "Q", "H", "O", "E", "EXECUTED")


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what is unknown, and make numbers whole, as ARC's are."""
    return {name: round(v) if isinstance(v, float) else v for name, v in fields.items() if v is not None}


def kilobytes(size: int | None) -> int | None:
    return None if size is None else size // 1024


def describe_jobs(snapshot: Snapshot, asked: Mapping[str, str], measured: Mapping[str, Measured]) -> dict[str, Any]:
    """Describe the jobs whose ids are the values of `asked`, under its keys."""
    index = JobIndex(snapshot.scheduler, snapshot.jobs)
    ranks = _ranks(snapshot.jobs)
    return {key: _describe(index.find(job_id), snapshot, ranks, measured) for key, job_id in asked.items()}


def _ranks(jobs: list[Job]) -> dict[str, int]:
    """Give each waiting job its best place in any of its queues."""
    waiting = [job for job in jobs if job.state == "pending"]
    waiting.sort(key=lambda job: (job.held, -(job.priority or 0), job.submit or 0, len(job.id), job.id))
    ahead: Counter[str] = Counter()
    ranks = {}
    for job in waiting:
        queues = job.queues or [""]
        ranks[job.id] = min(ahead[queue] for queue in queues) + 1
        ahead.update(dict.fromkeys(queues, job.count))
    return ranks


def _status(job: Job, scheduler: str) -> str:
    if job.state == "pending" and scheduler == "gridengine" and job.reason == "error":
        return "O"
    if job.held:
        return "H"
    return _STATUS.get(job.state, "EXECUTED" if scheduler == "pbs" and job.state != "completing" else "E")


def _describe(
    jobs: list[Job], snapshot: Snapshot, ranks: Mapping[str, int], measured: Mapping[str, Measured]
) -> dict[str, Any]:
    """Describe a job, or an array by those of its tasks that are furthest on."""
    if not jobs:
        return {"status": "EXECUTED"}
    status = min((_status(job, snapshot.scheduler) for job in jobs), key=_MOST_TELLING_FIRST.index)
    jobs = [job for job in jobs if _status(job, snapshot.scheduler) == status]
    first, uses = jobs[0], [_use(job, measured) for job in jobs]
    started = [job for job in jobs if job.state != "pending"]
    return present(
        {
            "status": status,
            "rank": min((ranks[job.id] for job in jobs if job.id in ranks), default=None),
            "cpus": _sum(job.cpus for job in started or [first]),
            "mem": kilobytes(_sum(use.mem for use in uses)),
            "cputime": _sum(use.cpu_s for use in uses),
            "walltime": max((s for job in started if (s := _walltime(job, snapshot)) is not None), default=None),
            "reqwalltime": first.time_limit,
            "reqcputime": _cpu_time_asked(first, snapshot.scheduler),
            "nodes": sorted({part.node for job in started for part in job.allocations}),
            "comment": [text for text in (first.name, first.reason) if text],
        }
    )


def _sum(amounts: Iterable[Any]) -> Any:
    listed = list(amounts)
    return None if None in listed else sum(listed)


def _use(job: Job, measured: Mapping[str, Measured]) -> Measured:
    cpu_s, mem = measured.get(job.id, (None, None)) if job.state in ACTIVE_STATES else (None, None)
    return Measured(job.cpu_s if cpu_s is None else cpu_s, job.mem_peak if mem is None else mem)


def _walltime(job: Job, snapshot: Snapshot) -> float | None:
    if job.time_used is not None or job.start is None:
        return job.time_used
    return elapsed(job, snapshot.ts)


def _cpu_time_asked(job: Job, scheduler: str) -> float | None:
    if job.cpu_time_limit is not None:
        return job.cpu_time_limit * ((job.cpus or 1) if scheduler == "gridengine" else 1)
    return None if job.time_limit is None or job.cpus is None else job.time_limit * job.cpus
