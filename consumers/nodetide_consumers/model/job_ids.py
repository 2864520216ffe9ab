"""Which jobs a person or a program means by an id."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nodetide_schemas.scheduler import Job

_TASK = re.compile(r"(.+)[_.\[]([0-9]{1,10})\]?")
# PBS adds its server's name to an id, and A-REX keeps an HTCondor job's id as CLUSTER.HOSTNAME.
# sacct adds a step's name.
_WITH_SUFFIX = {
    "slurm": re.compile(r"([0-9]+(?:[_+][0-9]+)?)\.(?:batch|extern|interactive|[0-9]+(?:\+[0-9]+)?)"),
    "pbs": re.compile(r"([0-9]+(?:\[[0-9]+\])?)(?:\[\])?(?:\..*)?"),
    "htcondor": re.compile(r"([0-9]+)\.(?![0-9.]*$).*"),
}
SCHEDULERS_WITH_SUFFIXES = tuple(_WITH_SUFFIX)


def plain_id(typed: str, scheduler: str | None) -> str:
    """Return an id such as `5150.server`, `21[].server` or `21_3.batch` as nodetide writes it."""
    pattern = _WITH_SUFFIX.get(scheduler or "")
    return match[1] if pattern and (match := pattern.fullmatch(typed)) else typed


def first_process_of(typed: str) -> str:
    """HTCondor's users say `2` for the only job of cluster 2, which is `2.0`."""
    return f"{typed}.0"


def names_of(job: Job) -> list[str]:
    """Return the ids that mean this job, alone or with others."""
    return list(filter(None, (job.id, job.display_id, job.array_id, job.het_id)))


class JobIndex:
    """Finds a snapshot's jobs by any id that their scheduler accepts."""

    def __init__(self, scheduler: str, jobs: Iterable[Job]) -> None:
        self._scheduler = scheduler
        self._by_name: dict[str, dict[str, Job]] = defaultdict(dict)
        for job in jobs:
            for name in names_of(job):
                self._by_name[name][job.id] = job

    def find(self, typed: str) -> list[Job]:
        """Return one job, or all that is listed of an array or a heterogeneous job, or nothing."""
        name = plain_id(typed, self._scheduler)
        if found := self._named(name):
            return found
        if self._scheduler == "htcondor" and (found := self._named(first_process_of(name))):
            return found
        if self._scheduler == "fork":  # a session's number stands for NODE:SESSION
            return [job for each in self._by_name if each.endswith(f":{name}") for job in self._named(each)]
        if task := _TASK.fullmatch(name):
            return [job for job in self._named(task[1]) if job.array_id and _has_task(job, int(task[2]))]
        return []

    def _named(self, name: str) -> list[Job]:
        return list(self._by_name.get(name, {}).values())


def _has_task(job: Job, task: int) -> bool:
    """A task that has not started has no record of its own, and is part of its array's folded record."""
    if job.array_task is not None:
        return job.array_task == task
    if job.array_ranges is None:  # the scheduler did not say which tasks are left, so it may be one of them
        return True
    return any(task in range(first, last + 1, step) for first, last, step in job.array_ranges)
