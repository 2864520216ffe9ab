"""The cluster at one moment. Each join and sum is made once, when it is first asked for."""

from collections import Counter
from collections.abc import Container, Mapping
from functools import cached_property
from typing import NamedTuple

from nodetide_consumers.live.group_totals import group_states
from nodetide_consumers.live.node_totals import capacity, node_state
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.unlisted import unlisted_use
from nodetide_consumers.live.waiting import Waiting, waiting_by_group
from nodetide_consumers.model.job_totals import job_state, part_state, unnamed_state, unreported_part_state
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode, Reading
from nodetide_consumers.model.node_names import short_name
from nodetide_consumers.model.viewer import Viewer
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Node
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

    def __init__(self, readings: Mapping[str, Reading], schedule: Schedule | None, now: int) -> None:
        self.readings = readings
        self.schedule = schedule
        self.now = now

    @cached_property
    def nodes(self) -> dict[str, LiveNode]:
        """Every node that an agent or the scheduler knows, by the scheduler's name or else the agent's."""
        return self._join_all(self.readings)

    def _join_all(self, readings: Mapping[str, Reading]) -> dict[str, LiveNode]:
        nodes: dict[str, LiveNode] = {}
        schedule = self.schedule
        for host, reading in readings.items():
            node = self._join(host, reading, schedule.node_for(host) if schedule else None)
            if node.name in nodes:
                node = self._settle(nodes, node)
            nodes[node.name] = node
        for name, scheduled in schedule.nodes.items() if schedule else ():
            if name not in nodes:
                nodes[name] = self._join(name, None, scheduled)
        return nodes

    def find_node(self, name: str) -> LiveNode | None:
        """Find a node by the scheduler's name or its agent's, without decoding the samples of the others."""
        reading, schedule = self.readings.get(name), self.schedule
        scheduled = schedule.node_for(name) if schedule else None
        if schedule is None or scheduled is None:
            return None if reading is None else self._join(name, reading, None)
        if reading is not None and reading.is_current(self.now) and scheduled.name == name:
            return self._join(name, reading, scheduled)  # no other agent has a better claim to the name
        nodes = vars(self).get("nodes") or self._join_all(
            {host: claim for host, claim in self.readings.items() if schedule.node_for(host) is scheduled}
        )
        return nodes.get(name) or nodes.get(scheduled.name)

    @cached_property
    def jobs(self) -> dict[str, LiveJob]:
        """The cluster's jobs that a current sample holds, or that hold resources by the scheduler."""
        everything, unlisted = self._all_jobs, self.unlisted_jobs
        return {job_id: job for job_id, job in everything.items() if job_id not in unlisted} if unlisted else everything

    @cached_property
    def unlisted_jobs(self) -> dict[str, LiveJob]:
        """What runs outside the scheduler, such as the sessions of a login node."""
        return {job_id: job for job_id, job in self._all_jobs.items() if job.scheduled is None and job.unlisted}

    @cached_property
    def _all_jobs(self) -> dict[str, LiveJob]:
        return self.jobs_except(())

    def jobs_except(self, left_out: Container[str]) -> dict[str, LiveJob]:
        active, scheduled = (self.schedule.active_jobs, self.schedule.jobs) if self.schedule else ({}, {})
        jobs = {job_id: LiveJob(job_id, job, []) for job_id, job in active.items() if job_id not in left_out}
        for node in self.nodes.values():
            for measured in (node.sample and node.sample.jobs) or ():
                job = jobs.get(measured.id)
                if job is None:
                    if measured.id in left_out:
                        continue
                    job = jobs[measured.id] = LiveJob(measured.id, scheduled.get(measured.id), [])
                job.parts.append(JobPart(node, measured, node.allocations.get(measured.id)))
        return jobs

    def find_job(self, job_id: str) -> LiveJob | None:
        """Find any job by its canonical id, pending, just ended and unlisted ones too."""
        job = self._all_jobs.get(job_id)
        if job is None and self.schedule and (scheduled := self.schedule.jobs.get(job_id)):
            return LiveJob(job_id, scheduled, [])
        return job

    @cached_property
    def node_states(self) -> dict[str, NodeState]:
        return {name: node_state(node) for name, node in self.nodes.items()}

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
        return {job_id: job_state(job) for job_id, job in self.jobs.items()}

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
        samples = [node.sample for node in self.nodes.values() if node.sample and not node.unlisted]
        return [unnamed_state(use) for sample in samples for use in sample.strays or () if use.unnamed_jobs]

    def _waiting(self, schedule: Schedule) -> dict[str, dict[str, Waiting]]:
        return schedule.waiting

    def _join(self, host: str, reading: Reading | None, scheduled: Node | None) -> LiveNode:
        sample = reading.sample if reading is not None and reading.is_current(self.now) else None
        if (schedule := self.schedule) is None:
            return LiveNode(host, reading, sample, None, {})
        if scheduled is None:
            unlisted = reading is not None and schedule.leaves_out(reading.sample)
            return LiveNode(host, reading, sample, None, {}, schedule.is_batch_system, unlisted)
        held = schedule.allocations.get(scheduled.name, {})
        return LiveNode(scheduled.name, reading, sample, scheduled, held, schedule.is_batch_system)

    def _settle(self, nodes: dict[str, LiveNode], claimant: LiveNode) -> LiveNode:
        """Choose between two agents that match one scheduler node, as after a change of host name."""
        loser, winner = sorted((nodes[claimant.name], claimant), key=_claim)
        if loser.sample is not None and winner.sample is not None:
            renamed = short_name(loser.sample.node) == winner.sample.node
            if not renamed:  # cn1.a and cn1.b are two machines
                nodes[loser.sample.node] = self._join(loser.sample.node, loser.reading, None)
        return winner


def _claim(node: LiveNode) -> tuple[bool, bool, str]:
    host = node.reading.sample.node if node.reading else ""
    return node.sample is not None, host == node.name, host


class UserView(ClusterView):
    """The same moment as if it had only the jobs that a user may see. All that derives from jobs is thereby theirs."""

    def __init__(self, whole: ClusterView, viewer: Viewer) -> None:
        super().__init__(whole.readings, whole.schedule, whole.now)
        self._whole = whole
        self._viewer = viewer

    @cached_property
    def nodes(self) -> dict[str, LiveNode]:
        return self._whole.nodes

    @cached_property
    def node_states(self) -> dict[str, NodeState]:
        return self._whole.node_states

    @cached_property
    def capacity(self) -> Capacity:
        return self._whole.capacity

    @cached_property
    def _all_jobs(self) -> dict[str, LiveJob]:
        return {job_id: job for job_id, job in self._whole._all_jobs.items() if self._sees(job)}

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
        return {
            job_id: job
            for job_id, job in super()._inactive_states().items()
            if self._viewer.sees(job.user, job.account)
        }

    def _unnamed_states(self) -> list[JobState]:
        return [state for state in super()._unnamed_states() if self._viewer.sees(state.user)]

    def _waiting(self, schedule: Schedule) -> dict[str, dict[str, Waiting]]:
        snapshot = schedule.snapshot
        return waiting_by_group((job for job in snapshot.jobs if self._viewer.sees(job.user, job.account)), snapshot.ts)
