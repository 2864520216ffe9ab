"""A job's request, and the changes that advice makes to it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.run_use import RunUse
from nodetide_schemas.scheduler import Job

MIB, GIB = 2**20, 2**30


class CannotAsk(Exception):
    """No option on the command line can make this change beside those in the job's script."""


@dataclass
class Request:
    """A whole request, with the tasks, CPUs, memory and GPUs of its fullest node."""

    job: Job
    nodes: int
    tasks: int
    """On all nodes."""
    tasks_here: int
    cpus: int | None
    mem: int | None
    gpus: int | None
    time_limit: float | None
    to_options: Callable[["Request"], list[str]]
    before: "Request | None" = None
    changed: frozenset[str] = frozenset()
    reasons: list[str] = field(default_factory=list)

    @property
    def asked(self) -> "Request":
        """The request before any change."""
        return self.before or self

    @property
    def form(self) -> Mapping[str, str]:
        """The options by which the job asked, as far as they are known."""
        return self.job.submit_options or {}

    @property
    def each(self) -> str:
        return " a node" if self.nodes > 1 else ""

    def change(self, reason: str, **values: Any) -> None:
        """Make a change, if the scheduler's options can say it. Otherwise only give the reason."""
        changes = {**values, "before": self.before or replace(self), "changed": self.changed | values.keys()}
        try:
            self.to_options(replace(self, **changes))
        except CannotAsk:
            self.reasons.append(f"{reason} No option can do that beside the job's own, so change its script.")
        else:
            vars(self).update(changes)
            self.reasons.append(reason)


def as_asked(run: RunUse, to_options: Callable[[Request], list[str]]) -> Request:
    count, job = run.node_count, run.job
    cpus = math.ceil(highest(held.cpus for held in job.allocations) or (run.cpus_alloc or 0) / count)
    mem = highest(held.mem for held in job.allocations) or (run.mem_alloc or 0) / count
    gpus = highest(held.gpus for held in job.allocations) or (job.gpus or 0) / count
    all_cpus = math.ceil(run.cpus_alloc or cpus * count)
    tasks = job.tasks or job.step_tasks or count
    if not job.tasks and cpus > 1 and (highest(node.procs_peak for node in run.nodes) or 0) >= cpus:
        tasks = all_cpus  # a process for each CPU may be a rank for each
    return Request(
        job=job,
        nodes=count,
        tasks=tasks,
        tasks_here=max(1, min(cpus, round(tasks * cpus / all_cpus))) if all_cpus else 1,
        cpus=cpus or None,
        mem=math.ceil(mem) or None,
        gpus=math.ceil(gpus) or None,
        time_limit=job.time_limit,
        to_options=to_options,
    )


def as_size(byte_count: float, mega: str, giga: str) -> str:
    return f"{int(byte_count // GIB)}{giga}" if byte_count % GIB == 0 else f"{math.ceil(byte_count / MIB)}{mega}"


def as_clock(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}:00"


def share_of_memory(request: Request, parts: int) -> float:
    """Divide a node's memory. More than before is rounded down, since it may be all that a node has."""
    each = (request.mem or 0) / parts
    return max(MIB, each // MIB * MIB) if (request.mem or 0) > (request.asked.mem or 0) else each
