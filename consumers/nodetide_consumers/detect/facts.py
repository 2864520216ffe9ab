"""What rules see of a job or a node: live state, summed once for all rules, and a little memory."""

from collections.abc import Sequence
from math import inf
from typing import Any

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode
from nodetide_consumers.model.present_use import UNKNOWN_USE, fullest_part, has_gpu_processes, memory_limit, whole_use
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.state import HeldGpu

_NOTHING_YET = ClusterView({}, None, 0)
_NEARLY_AS_FULL = 0.9
_NEGLIGIBLE_GAP_MS = 300_000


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
        "_unseen_since",
        "cpu_s",
        "cpus",
        "cpus_used",
        "departed",
        "ended",
        "gpus",
        "has_gpus",
        "is_task",
        "live",
        "mem",
        "mem_held",
        "mem_share",
        "parts",
        "seen_since",
        "started",
        "whole",
    )

    def __init__(self, live: LiveJob, started: int) -> None:
        array_id = live.scheduled and live.scheduled.array_id
        super().__init__(array_id or live.id)
        self.is_task = bool(array_id)
        self.started = started
        self.seen_since = started
        """From when it has been watched without a long gap. What it did before that is unknown."""
        self._unseen_since: int | None = started
        self._most_nodes = 0
        self.live = live
        self.parts = live.parts
        self.departed: Sequence[JobPart] = ()
        """The parts of the previous evaluation whose nodes no longer report the job."""
        self.ended = False
        """It has just ended, and this is the last that rules see of it."""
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
        if self._unseen_since is None:
            self._unseen_since = None if self.whole else self.now
        elif self.whole:
            if self.now - self._unseen_since > _NEGLIGIBLE_GAP_MS:
                self.seen_since = self.now
            self._unseen_since = None
        self.cpus, self.cpus_used, self.cpu_s, self.mem_held, self.mem = whole_use(live) if self.whole else UNKNOWN_USE
        self._fullest, self.mem_share = fullest_part(parts) if running else (0, None)
        if not self.has_gpus:
            self.has_gpus = bool(scheduled and scheduled.gpus) or (running and has_gpu_processes(parts))
        if self.has_gpus:
            self.gpus = [(part, gpu) for part in parts for gpu in part.gpus.named] if self.whole else None

    def end(self, view: ClusterView) -> None:
        """Take the scheduler's last word on the job. If it has dropped the job, the record still says `running`."""
        last = view.schedule.jobs.get(self.live.id) if view.schedule else None
        if last is not None:
            self.live = LiveJob(last.id, last, self.parts)
        self.ended, self.view, self.now = True, view, view.now

    @property
    def ran_its_course(self) -> bool:
        """It has ended, and as far as is known it did all of its work. A job that was cut short shows less."""
        scheduled = self.live.scheduled
        return self.ended and (scheduled is None or scheduled.state in ("completed", "completing", "running"))

    @property
    def name(self) -> str | None:
        return self.live.scheduled.name if self.live.scheduled else None

    @property
    def is_over(self) -> bool:
        """The scheduler has ended it, and no node reports it."""
        return not self.parts and self.live.scheduled is not None and self.live.scheduled.state not in ACTIVE_STATES

    @property
    def fullest(self) -> JobPart:
        """The node that `mem_share` is about."""
        return self.parts[self._fullest]

    @property
    def fullest_nodes(self) -> list[str]:
        """That node and those close behind it. Nodes that are alike take turns at being the fullest."""
        least = (self.mem_share or 0) * _NEARLY_AS_FULL
        return [
            part.node.name for part in self.parts if (part.measured.mem or 0) >= least * (memory_limit(part) or inf)
        ]

    @property
    def age(self) -> float:
        """Seconds since it started."""
        return max(0, self.now - self.started) / 1000

    @property
    def seconds_run(self) -> float:
        """Its age without the time for which it was suspended."""
        return self.age - ((self.live.scheduled and self.live.scheduled.time_suspended) or 0)

    @property
    def node_names(self) -> list[str]:
        scheduled = self.live.scheduled
        held = [allocation.node for allocation in scheduled.allocations] if scheduled else []
        return held or [part.node.name for part in self.parts]


def _without(before: list[JobPart], after: list[JobPart]) -> list[JobPart]:
    reporting = {part.node.name for part in after}
    return [part for part in before if part.node.name not in reporting]
