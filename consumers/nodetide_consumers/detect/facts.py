"""What rules see of a job or a node: live state, summed once for all rules, and a little memory."""

from collections.abc import Sequence
from typing import Any

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode
from nodetide_consumers.model.present_use import UNKNOWN_USE, fullest_part, has_gpu_processes, whole_use
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.state import HeldGpu

_NOTHING_YET = ClusterView({}, None, 0)


class Facts:
    """One job or node at one evaluation. The same object is brought up to date for the next."""

    __slots__ = ("notes", "now", "subject", "view")

    def __init__(self, subject: str) -> None:
        self.subject = subject
        """What its findings are about: a node, a job, or a task's array."""
        self.now = 0
        self.view = _NOTHING_YET
        """The whole cluster, for a rule that needs more than its own job or node."""
        self.notes: dict[str, Any] = {}
        """What each rule wants to remember, under its own name. It must not grow with time."""

    @property
    def schedule(self) -> Schedule | None:
        return self.view.schedule


class NodeFacts(Facts):
    __slots__ = ("live", "sample")

    def __init__(self, live: LiveNode) -> None:
        super().__init__(live.name)
        self.update(live, self.view)

    def update(self, live: LiveNode, view: ClusterView) -> None:
        self.live, self.view, self.now = live, view, view.now
        self.sample = live.sample
        """The node's sample, if it is current."""


class JobFacts(Facts):
    """One run of a job. Each total is None unless the job is running and every one of its nodes reported that value."""

    __slots__ = (
        "_fullest",
        "_most_nodes",
        "cpu_s",
        "cpus",
        "cpus_used",
        "departed",
        "gpus",
        "has_gpus",
        "is_task",
        "live",
        "mem",
        "mem_held",
        "mem_share",
        "parts",
        "started",
        "whole",
    )

    def __init__(self, live: LiveJob, started: int) -> None:
        array_id = live.scheduled and live.scheduled.array_id
        super().__init__(array_id or live.id)
        self.is_task = bool(array_id)
        self.started = started
        self._most_nodes = 0
        self.live = live
        self.parts = live.parts
        self.departed: Sequence[JobPart] = ()
        """The parts of the previous evaluation whose nodes no longer report the job."""
        self.whole = False
        """It is running, and all of its nodes report."""
        self.cpus: float | None = None
        """CPUs held."""
        self.cpus_used: float | None = None
        self.cpu_s: float | None = None
        self.mem: int | None = None
        self.mem_held: int | None = None
        self._fullest = 0
        self.mem_share: float | None = None
        """The highest share of its memory limit on any node that reports."""
        self.has_gpus = False
        self.gpus: list[tuple[JobPart, HeldGpu]] | None = None
        """The GPUs that can be identified as its own."""

    def update(self, live: LiveJob, view: ClusterView) -> None:
        parts = live.parts
        self.departed = _without(self.parts, parts) if len(parts) < len(self.parts) else ()
        self.live, self.parts, self.view, self.now = live, parts, view, view.now

    def add_up(self) -> None:
        live, view, parts, scheduled = self.live, self.view, self.parts, self.live.scheduled
        if scheduled is None:
            # With no scheduler to ask, a node that once reported the job is taken to be one of its nodes.
            self._most_nodes = max(self._most_nodes, len(parts))
            running = view.schedule is None or not view.schedule.is_current(view.now, "jobs")
            self.whole = running and len(parts) == self._most_nodes
        else:
            running = scheduled.state == "running"
            self.whole = running and live.is_whole
        self.cpus, self.cpus_used, self.cpu_s, self.mem_held, self.mem = whole_use(live) if self.whole else UNKNOWN_USE
        self._fullest, self.mem_share = fullest_part(parts) if running else (0, None)
        if not self.has_gpus:
            self.has_gpus = bool(scheduled and scheduled.gpus) or (running and has_gpu_processes(parts))
        if self.has_gpus:
            self.gpus = [(part, gpu) for part in parts for gpu in part.gpus.named] if self.whole else None

    @property
    def is_over(self) -> bool:
        """The scheduler has ended it, and no node reports it."""
        return not self.parts and self.live.scheduled is not None and self.live.scheduled.state not in ACTIVE_STATES

    @property
    def fullest(self) -> JobPart:
        """The node that `mem_share` is about."""
        return self.parts[self._fullest]

    @property
    def age(self) -> float:
        """Seconds since it started."""
        return max(0, self.now - self.started) / 1000

    @property
    def node_names(self) -> list[str]:
        scheduled = self.live.scheduled
        held = [allocation.node for allocation in scheduled.allocations] if scheduled else []
        return held or [part.node.name for part in self.parts]


def _without(before: list[JobPart], after: list[JobPart]) -> list[JobPart]:
    reporting = {part.node.name for part in after}
    return [part for part in before if part.node.name not in reporting]
