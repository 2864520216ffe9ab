"""The cluster at one moment. Each join and sum is made once, when it is first asked for."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from nodetide_consumers.live.claims import Claim, claims
from nodetide_consumers.live.group_totals import group_states
from nodetide_consumers.live.node_totals import capacity
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.summaries import Summaries
from nodetide_consumers.live.unlisted import unlisted_use
from nodetide_consumers.live.waiting import Waiting, waiting_by_group
from nodetide_consumers.model.job_totals import part_state, unreported_part_state
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode, Reading
from nodetide_consumers.model.others import OtherPart
from nodetide_consumers.model.viewer import Viewer
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import ACTIVE_STATES, Job
from nodetide_schemas.state import Capacity, GroupState, JobState, NodeState, PartState, SchedulerHealth, UnlistedUse


class ViewSums(NamedTuple):
    """What an overview needs of a view. It holds no sample, so it is cheap to keep."""

    now: int
    scheduler: SchedulerHealth | None
    node_states: dict[str, NodeState]
    capacity: Capacity
    unlisted_capacity: Capacity | None
    unlisted_use: list[UnlistedUse]
    groups: dict[str, dict[str, GroupState]]


class ClusterView:
    """Samples joined to the scheduler's snapshot. Either may be missing. Treat all that it returns as read-only."""

    def __init__(
        self,
        readings: Mapping[str, Reading],
        schedule: Schedule | None,
        now: int,
        expected: Iterable[str] | None = None,
    ) -> None:
        """With `expected`, only those of the scheduler's nodes are listed while they have no reading."""
        self.readings = readings
        self._expected = expected
        self.schedule = schedule
        self.now = now
        self._parts: dict[str, dict[str, list[JobPart]]] = {}
        """By node and job, for the nodes of the jobs that have been asked for."""

    @cached_property
    def claims(self) -> dict[str, Claim]:
        """Every node that an agent or the scheduler knows, by the scheduler's name or else the agent's."""
        found = claims(self.readings.values(), self.schedule, self.now)
        if self.schedule is not None:
            listed = self.schedule.nodes
            for name in listed if self._expected is None else self._expected:
                if name not in found:
                    found[name] = None, listed[name]
        return found

    @cached_property
    def nodes(self) -> dict[str, LiveNode]:
        """Those nodes with their whole samples. Summaries do not need this."""
        return {name: self._join(name, claim) for name, claim in self.claims.items()}

    def find_node(self, name: str) -> LiveNode | None:
        """Find a node by the scheduler's name or its agent's, without decoding the samples of the others."""
        reading, schedule = self.readings.get(name), self.schedule
        scheduled = schedule.node_for(name) if schedule else None
        if schedule is None or scheduled is None:
            return None if reading is None else self._join(name, (reading, None))
        if reading is not None and reading.is_current(self.now) and scheduled.name == name:
            return self._join(name, (reading, scheduled))  # no other agent has a better claim to the name
        name = name if name in self.claims else scheduled.name
        return self._join(name, self.claims[name])

    @cached_property
    def jobs(self) -> dict[str, LiveJob]:
        """The cluster's jobs that a current sample holds, or that hold resources by the scheduler."""
        return {job_id: job for job_id, job in self.jobs_except(()).items() if not job.unlisted}

    @cached_property
    def unlisted_jobs(self) -> dict[str, LiveJob]:
        """What runs outside the scheduler, such as the sessions of a login node."""
        return self._summaries.unlisted_jobs

    def jobs_except(self, left_out: Container[str]) -> dict[str, LiveJob]:
        active, scheduled = (self.schedule.active_jobs, self.schedule.jobs) if self.schedule else ({}, {})
        jobs = {job_id: LiveJob(job_id, job, []) for job_id, job in active.items() if job_id not in left_out}
        # By name, so that a job's parts are in the same order whichever node was heard first.
        for node in map(self.nodes.__getitem__, sorted(self.nodes)):
            for measured in (node.sample and node.sample.jobs) or ():
                if type(measured) is OtherPart:
                    continue
                job = jobs.get(measured.id)
                if job is None:
                    if measured.id in left_out:
                        continue
                    job = jobs[measured.id] = LiveJob(measured.id, scheduled.get(measured.id), [])
                job.parts.append(JobPart(node, measured, node.allocations.get(measured.id)))
        return jobs

    def find_job(self, job_id: str) -> LiveJob | None:
        """Find any job by its canonical id, pending, just ended and unlisted ones too."""
        scheduled = self.schedule.jobs.get(job_id) if self.schedule else None
        parts = [part for name in self._summaries.nodes_reporting(job_id) for part in self._parts_by_job(name)[job_id]]
        return LiveJob(job_id, scheduled, parts) if scheduled or parts else None

    @cached_property
    def node_states(self) -> dict[str, NodeState]:
        return self._summaries.nodes

    @cached_property
    def capacity(self) -> Capacity:
        return capacity([node for node in self.node_states.values() if not node.unlisted])

    @cached_property
    def unlisted_capacity(self) -> Capacity | None:
        nodes = [node for node in self.node_states.values() if node.unlisted]
        return capacity(nodes) if nodes else None

    @cached_property
    def unlisted_use(self) -> list[UnlistedUse]:
        return unlisted_use(self.unlisted_jobs.values())

    @cached_property
    def active_job_states(self) -> dict[str, JobState]:
        """The summaries of `jobs`."""
        return self._summaries.jobs

    @cached_property
    def job_states(self) -> dict[str, JobState]:
        """The summaries of all jobs, pending and just ended ones too."""
        return self._inactive_states() | self.active_job_states

    @cached_property
    def groups(self) -> dict[str, dict[str, GroupState]]:
        """Totals by kind (`user`, `account`, `queue` and `cluster`) and then by name."""
        schedule = self.schedule
        jobs = [*self.active_job_states.values(), *self._unnamed_states()]
        if schedule is None:
            return group_states(jobs, None)
        queues = {queue.name: queue for queue in schedule.snapshot.queues}
        waiting = self._waiting(schedule) if schedule.knows("jobs") else None
        groups = group_states(jobs, waiting, queues)
        sizes = Counter(name for node in schedule.nodes.values() for name in node.queues)
        for name, queue in queues.items():
            group = groups["queue"][name]
            group.available, group.cpus, group.nodes = queue.available, queue.cpus, sizes.get(name)
        for share in schedule.snapshot.shares:
            if share.account in groups["account"]:
                groups["account"][share.account].fair_share = share.factor
        return groups

    @property
    def scheduler(self) -> SchedulerHealth | None:
        return self.schedule.health(self.now) if self.schedule else None

    def sums(self) -> ViewSums:
        return ViewSums(
            self.now,
            self.scheduler,
            self.node_states,
            self.capacity,
            self.unlisted_capacity,
            self.unlisted_use,
            self.groups,
        )

    def parts_of(self, job: LiveJob) -> list[PartState]:
        """Return the job on each of its nodes, whether or not the node reports it."""
        user = job.user
        parts = [part_state(part, user) for part in job.parts]
        if job.scheduled is not None and job.scheduled.state in ACTIVE_STATES:
            reporting = {part.node for part in parts}
            silent = [held for held in job.scheduled.allocations if held.node not in reporting]
            parts += [unreported_part_state(job.scheduled, held) for held in silent]
        return sorted(parts, key=lambda part: part.node)

    def parts_on(self, node: LiveNode) -> list[PartState]:
        """Return the jobs on one node, without summing the whole cluster."""
        scheduled: Mapping[str, Job] = self.schedule.jobs if self.schedule else {}
        parts = []
        for measured in (node.sample and node.sample.jobs) or ():
            part = JobPart(node, measured, node.allocations.get(measured.id))
            parts.append(part_state(part, LiveJob(measured.id, scheduled.get(measured.id), [part]).user))
        reported = {part.job for part in parts}
        silent = [(job_id, held) for job_id, held in node.allocations.items() if job_id not in reported]
        return parts + [unreported_part_state(scheduled[job_id], held) for job_id, held in silent]

    def _inactive_states(self) -> dict[str, JobState]:
        return self.schedule.inactive_states if self.schedule else {}

    def _unnamed_states(self) -> list[JobState]:
        return self._summaries.unnamed

    def _waiting(self, schedule: Schedule) -> dict[str, dict[str, Waiting]]:
        return schedule.waiting

    @cached_property
    def _summaries(self) -> Summaries:
        found = self.claims
        return Summaries(found, lambda name: self._join(name, found[name], attrgetter("gist")), self.schedule)

    def _parts_by_job(self, name: str) -> dict[str, list[JobPart]]:
        if name not in self._parts:
            node = self._join(name, self.claims[name])
            parts: dict[str, list[JobPart]] = {}
            for each in (node.sample and node.sample.jobs) or ():
                parts.setdefault(each.id, []).append(JobPart(node, each, node.allocations.get(each.id)))
            self._parts[name] = parts
        return self._parts[name]

    def _join(self, name: str, claim: Claim, read: Callable[[Reading], Sample] = attrgetter("sample")) -> LiveNode:
        reading, scheduled = claim
        sample = read(reading) if reading is not None and reading.is_current(self.now) else None
        if (schedule := self.schedule) is None:
            return LiveNode(name, reading, sample, None, {})
        if scheduled is None:
            unlisted = reading is not None and schedule.leaves_out(sample or read(reading))
            return LiveNode(name, reading, sample, None, {}, schedule.is_batch_system, unlisted)
        held = schedule.allocations.get(name, {})
        return LiveNode(name, reading, sample, scheduled, held, schedule.is_batch_system)


class UserView(ClusterView):
    """The same moment as if it had only the jobs that a user may see. All that derives from jobs is thereby theirs."""

    def __init__(self, whole: ClusterView, viewer: Viewer) -> None:
        super().__init__(whole.readings, whole.schedule, whole.now)
        self._whole = whole
        self._viewer = viewer

    @cached_property
    def claims(self) -> dict[str, Claim]:
        return self._whole.claims

    @cached_property
    def _summaries(self) -> Summaries:
        return self._whole._summaries

    @cached_property
    def capacity(self) -> Capacity:
        return self._whole.capacity

    @cached_property
    def jobs(self) -> dict[str, LiveJob]:
        return {job_id: job for job_id, job in self._whole.jobs.items() if self._sees(job)}

    @cached_property
    def unlisted_jobs(self) -> dict[str, LiveJob]:
        return {job_id: job for job_id, job in self._whole.unlisted_jobs.items() if self._sees(job)}

    @cached_property
    def active_job_states(self) -> dict[str, JobState]:
        return self._only_visible(self._whole.active_job_states)

    def find_job(self, job_id: str) -> LiveJob | None:
        job = self._whole.find_job(job_id)
        return job if job is not None and self._sees(job) else None

    def parts_on(self, node: LiveNode) -> list[PartState]:
        parts, scheduled = super().parts_on(node), self.schedule.jobs if self.schedule else {}
        accounts = {part.job: scheduled[part.job].account for part in parts if part.job in scheduled}
        return [part for part in parts if self._viewer.sees(part.user, accounts.get(part.job))]

    def _sees(self, job: LiveJob) -> bool:
        return self._viewer.sees(job.user, job.scheduled.account if job.scheduled else None)

    def _inactive_states(self) -> dict[str, JobState]:
        return self._only_visible(super()._inactive_states())

    def _only_visible(self, states: Mapping[str, JobState]) -> dict[str, JobState]:
        return {job_id: job for job_id, job in states.items() if self._viewer.sees(job.user, job.account)}

    def _unnamed_states(self) -> list[JobState]:
        return [state for state in super()._unnamed_states() if self._viewer.sees(state.user)]

    def _waiting(self, schedule: Schedule) -> dict[str, dict[str, Waiting]]:
        return waiting_by_group(each for each in schedule.lots if self._viewer.sees(each.user, each.account))
