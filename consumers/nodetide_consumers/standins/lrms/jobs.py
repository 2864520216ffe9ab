"""The `jobs` of the LRMS description."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from nodetide_schemas.lrms import Measured
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Snapshot

_STATUS = {"pending": "Q", "configuring": "R", "running": "R", "suspended": "S", "requeued": "Q", "unknown": "O"}
_MOST_TELLING_FIRST = ("R", "S", "Q", "H", "O", "E", "EXECUTED")
_TASK_ID = re.compile(r"([0-9]+)[_.\[]([0-9]{1,10})\]?")
_TASK_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what is unknown, and make numbers whole, as ARC's are."""
    return {name: round(v) if isinstance(v, float) else v for name, v in fields.items() if v is not None}


def kilobytes(size: int | None) -> int | None:
    return None if size is None else size // 1024


class JobIndex:
    """Finds jobs by any id that their batch system accepts."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._scheduler = snapshot.scheduler
        self._by_id: dict[str, Job] = {}
        self._arrays: defaultdict[str, list[Job]] = defaultdict(list)
        for job in snapshot.jobs:
            self._by_id[job.id] = self._by_id[job.display_id or job.id] = job
            if job.array_id:
                self._arrays[job.array_id].append(job)

    def find(self, asked: str) -> list[Job]:
        """Return the job, or all that is left of an array, or nothing."""
        if self._scheduler == "pbs":
            asked = asked.partition(".")[0].removesuffix("[]")
        elif self._scheduler == "htcondor" and not asked.replace(".", "").isdecimal():
            asked = asked.partition(".")[0]  # A-REX keeps a job's id as CLUSTER.HOSTNAME.
        if asked in self._arrays:
            return self._arrays[asked]
        if job := self._by_id.get(asked) or (self._by_id.get(f"{asked}.0") if self._scheduler == "htcondor" else None):
            return [job]
        if self._scheduler == "fork":
            return [job for job in self._by_id.values() if job.id.endswith(f":{asked}")]
        task = _TASK_ID.fullmatch(asked)
        return [job for job in self._arrays.get(task[1], []) if _stands_for(job, int(task[2]))] if task else []


def _stands_for(folded: Job, task: int) -> bool:
    """Say whether a folded array, shown as `21_[1-9:2%4]` or `21.1-9:2`, includes a task."""
    if folded.array_task is not None:
        return folded.array_task == task
    ranges = _TASK_RANGE.findall((folded.display_id or "").removeprefix(folded.array_id or "").partition("%")[0])
    return not ranges or any(task in range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in ranges)


def describe_jobs(snapshot: Snapshot, asked: Mapping[str, str], measured: Mapping[str, Measured]) -> dict[str, Any]:
    """Describe the jobs whose ids are the values of `asked`, under its keys."""
    index = JobIndex(snapshot)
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
    return max(0.0, ((job.end or snapshot.ts) - job.start) / 1000 - (job.time_suspended or 0))


def _cpu_time_asked(job: Job, scheduler: str) -> float | None:
    if job.cpu_time_limit is not None:
        return job.cpu_time_limit * ((job.cpus or 1) if scheduler == "gridengine" else 1)
    return None if job.time_limit is None or job.cpus is None else job.time_limit * job.cpus
