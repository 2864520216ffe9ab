"""The jobs and nodes that this replica watches, kept from one evaluation to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol
from zlib import crc32

from nodetide_consumers.detect.exemptions import rules_for_job, rules_for_node
from nodetide_consumers.detect.facts import JobFacts, NodeFacts
from nodetide_consumers.detect.rule import AnyRule, FactsT, JobRule, NodeRule
from nodetide_consumers.detect.symptom_timer import SymptomTimer
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.joined import LiveJob
from nodetide_consumers.model.node_names import short_name
from nodetide_schemas.sample import is_session
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings.detect import Exemption


class SubjectOwner(Protocol):
    """Says which subjects this replica publishes findings for."""

    def owns(self, key: str) -> bool: ...

    @property
    def owns_fleet(self) -> bool: ...

    @property
    def owns_all(self) -> bool: ...


class SoleOwner:
    owns_fleet = owns_all = True

    def owns(self, key: str) -> bool:
        return True


@dataclass(slots=True)
class Watch(Generic[FactsT]):
    """One job or node, the rules that apply to it, and the symptoms that are being waited out."""

    facts: FactsT
    rules: list[AnyRule]
    scheduled: bool
    """The scheduler had named it when its rules were chosen."""
    timers: dict[AnyRule, SymptomTimer] = field(default_factory=dict)
    turn_number: int = 0
    """Picks the evaluations at which it is checked. It is the same in every replica, and for jobs of one user."""

    def keep_only(self, rules: list[AnyRule]) -> None:
        for rule in set(self.rules) - set(rules):
            self.timers.pop(rule, None)
            self.facts.notes.pop(rule.name, None)
        self.rules = rules


def owner_key(user: str | None, subject: str) -> str:
    """Jobs are shared out by user, so that one replica sees all the jobs that may share a finding."""
    return user or subject


def node_key(name: str) -> str:
    """A node has one owner under all of the names that may be taken for it."""
    return short_name(name).lower()


def turn_of(key: str) -> int:
    return crc32(key.encode()) % 60


def is_fleet_rule(rule: AnyRule) -> bool:
    return isinstance(rule, NodeRule) and rule.together


def _has_ended_after_a_kill(job: Job) -> bool:
    return job.state == "out_of_memory" or (job.end is not None and job.failed_step_state == "out_of_memory")


def _has_ended(job: JobFacts, view: ClusterView) -> bool:
    """Without a scheduler's word, tell a job that has ended from one whose nodes have fallen silent."""
    nodes = (view.nodes.get(part.node.name) for part in job.parts)
    return job.live.scheduled is not None or any(node and node.sample for node in nodes)


class Subjects:
    def __init__(self, rules: Sequence[AnyRule], exemptions: Sequence[Exemption], share: SubjectOwner) -> None:
        self._job_rules: list[AnyRule] = [rule for rule in rules if isinstance(rule, JobRule)]
        self._node_rules: list[AnyRule] = [rule for rule in rules if isinstance(rule, NodeRule)]
        self._exemptions = exemptions
        self._share = share
        self._schedule: Schedule | None = None
        self._killed: list[LiveJob] = []
        self._of_others: set[str] = set()
        """The active jobs that other replicas watch, which need not even be joined."""
        self.jobs: dict[str, Watch[JobFacts]] = {}
        self.ended: list[Watch[JobFacts]] = []
        """The jobs that have left `jobs` in this evaluation."""
        self.nodes: dict[str, Watch[NodeFacts]] = {}

    def update(self, view: ClusterView) -> None:
        if view.schedule is not self._schedule:
            self._schedule = view.schedule
            self._of_others.intersection_update(view.schedule.active_jobs if view.schedule else ())
            # A kill often ends the job before the next sample, and then only the scheduler can tell of it.
            known = view.schedule.jobs.values() if view.schedule else ()
            self._killed = [LiveJob(job.id, job, []) for job in known if _has_ended_after_a_kill(job)]
        self._update_nodes(view)
        self._update_jobs(view)

    def drop_unowned(self) -> None:
        for name, node in self.nodes.items():
            node.keep_only([rule for rule in node.rules if self._owns_node_rule(rule, name)])
        self.jobs = {name: job for name, job in self.jobs.items() if self._owns_job(job.facts)}

    def _owns_job(self, job: JobFacts) -> bool:
        return self._share.owns(owner_key(job.live.user, job.subject))

    def _owns_node_rule(self, rule: AnyRule, node: str) -> bool:
        return self._share.owns_fleet if is_fleet_rule(rule) else self._share.owns(node_key(node))

    def _update_nodes(self, view: ClusterView) -> None:
        before, self.nodes = self.nodes, {}
        for name, live in view.nodes.items():
            watch = before.get(name)
            if watch is None or watch.scheduled != (live.scheduled is not None):
                facts = NodeFacts(live) if watch is None else watch.facts
                facts.live = live
                owned = [rule for rule in self._node_rules if self._owns_node_rule(rule, name)]
                watch = Watch(facts, rules_for_node(owned, self._exemptions, facts), live.scheduled is not None)
            watch.facts.update(live, view)
            self.nodes[name] = watch

    def _update_jobs(self, view: ClusterView) -> None:
        before = self.jobs
        jobs = self.jobs = {}
        for live in [*self._killed, *view.jobs_except(self._of_others).values()]:
            watch, scheduled = before.get(live.id), live.scheduled
            if watch is None or (
                # The scheduler has named a job that only nodes knew, or a new run of it.
                scheduled is not None
                and scheduled.start
                and (scheduled.start != watch.facts.started or not watch.scheduled)
            ):
                watch = self._watch_job(live)
            if watch.rules:
                watch.facts.update(live, view)
            else:  # no rule reads it, but it must let go of old samples so that they can be freed
                watch.facts.live, watch.facts.parts = live, live.parts
            jobs[live.id] = watch
        left = (before[name] for name in sorted(before.keys() - jobs.keys()))
        self.ended = [watch for watch in left if watch.rules and _has_ended(watch.facts, view)]
        for watch in self.ended:
            watch.facts.end(view)

    def _watch_job(self, live: LiveJob) -> Watch[JobFacts]:
        scheduled = live.scheduled
        started = (scheduled and scheduled.start) or min((part.measured.since for part in live.parts), default=0)
        facts = JobFacts(live, started)
        # A process session was promised nothing, so it can neither waste nor outgrow anything.
        watched = not self._is_session(live) and self._owns_job(facts)
        if scheduled and not watched:  # until the scheduler names it, its owner may be known only by number
            self._of_others.add(live.id)
        rules = rules_for_job(self._job_rules, self._exemptions, facts) if watched else []
        turn = turn_of(owner_key(live.user, facts.subject))
        return Watch(facts, rules, bool(scheduled and scheduled.start), turn_number=turn)

    def _is_session(self, live: LiveJob) -> bool:
        if live.parts:
            return is_session(live.parts[0].measured)
        return self._schedule is not None and not self._schedule.is_batch_system  # `fork` lists only sessions
