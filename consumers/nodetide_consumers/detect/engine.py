"""Messages and event time in, findings out. It does no I/O and reads no clock, so replay gives the same findings."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from nodetide_consumers.detect.checker import Checker
from nodetide_consumers.detect.exemptions import check_exemptions
from nodetide_consumers.detect.facts import Facts, JobFacts, NodeFacts
from nodetide_consumers.detect.job_findings import JobFindings
from nodetide_consumers.detect.node_findings import NodeFindings
from nodetide_consumers.detect.open_finding import Settling
from nodetide_consumers.detect.rule import AnyRule, JobRule, NodeRule
from nodetide_consumers.detect.rules import RULE_TABLE
from nodetide_consumers.detect.sieve import Sieve
from nodetide_consumers.detect.subjects import (
    SoleOwner,
    SubjectOwner,
    Subjects,
    Watch,
    is_fleet_rule,
    node_key,
    owner_key,
)
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.wording import duration
from nodetide_runtime.transport import Message
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot, SnapshotPart
from nodetide_schemas.settings.detect import DetectSettings

log = logging.getLogger(__name__)

_HOUR_MS = 3_600_000
# If the broker's clock steps back by less than this, the engine just waits for it to catch up.
_TOLERATED_STEP_MS = 60_000
_INTERVALS_TO_BELIEVE_A_STEP = 3


class Engine:
    """Folds messages, which must come in the order of their times, and evaluates the rules at fixed moments."""

    def __init__(
        self,
        cluster: str,
        settings: DetectSettings,
        owner: SubjectOwner | None = None,
        rule_table: Sequence[type[AnyRule]] = RULE_TABLE,
        only: Container[str] | None = None,
    ) -> None:
        check_exemptions(settings.exempt, [kind.name for kind in rule_table])
        self._settings, self._owner = settings, owner or SoleOwner()
        self._rules = {kind.name: kind(settings) for kind in rule_table if only is None or kind.name in only}
        enabled = self._enabled = [rule for rule in self._rules.values() if rule.limits.enabled]
        self.longest_window: float = max((rule.lookback for rule in enabled), default=0.0)
        self._state = ClusterState()
        reads_all = any(isinstance(rule, NodeRule) and rule.together and rule.reads_all for rule in enabled)
        self._sieve = Sieve(cluster, self._owner, settings.interval, fleet_reads_all=reads_all)
        self._subjects = Subjects(enabled, settings.exempt, self._owner)
        self._checker = Checker(enabled, settings.interval, self._covers)
        self._settling = Settling()
        self._jobs = JobFindings(cluster, settings, self._rules, self._checker, self._settling)
        self._nodes = NodeFindings(cluster, settings, self._rules, self._checker, self._settling)
        self._step_ms = int(settings.interval * 1000)
        self._next_evaluation = 0
        self._last_message = 0
        self._behind_since: int | None = None
        self._inherited_at = 0
        self._novelty_notes: dict[str, Any] = {}
        self.now = 0
        """The time of the latest evaluation."""

    @property
    def open_findings(self) -> list[Finding]:
        return [entry.finding for entry in (*self._nodes.by_id.values(), *self._jobs.by_id.values())]

    @property
    def rule_errors(self) -> int:
        return self._checker.errors

    def mail_user_of(self, finding: Finding) -> str | None:
        """Return the address that the scheduler has for a finding's job, while it lists it. Any thread may ask."""
        schedule = self._state.schedule
        listed = (schedule.jobs.get(job) for job in (finding.job or "", *finding.jobs)) if schedule else ()
        return next((job.mail_user for job in listed if job and job.mail_user and job.user == finding.user), None)

    def inherit(self, findings: Iterable[Finding], now: int, worst: Mapping[str, Finding] | None = None) -> None:
        """Adopt the findings that were published before this engine started. `worst` has their worst states by id.

        None of them changes before `now`, or before the engine has seen the longest window of messages.
        """
        self._inherited_at = now
        for finding in sorted(filter(self.owns, findings), key=lambda finding: finding.opened):
            at_its_worst = worst.get(finding.id, finding) if worst else finding
            if finding.job:
                self._jobs.inherit(finding, at_its_worst, now)
            else:
                self._nodes.inherit(finding, at_its_worst)

    def keep_learning_of(self, earlier: "Engine") -> None:
        """Copy what the novelty rule learnt in an earlier engine. A replay is too short to learn it again."""
        nodes = earlier._subjects.nodes.items()
        learnt = {name: watch.facts.notes.get("node_novelty") for name, watch in nodes}
        self._novelty_notes = earlier._novelty_notes | {name: notes for name, notes in learnt.items() if notes}

    def drop_unowned(self) -> None:
        """Forget the subjects and findings that another replica now owns, without resolving those findings."""
        self._subjects.drop_unowned()
        self._sieve.follow_owner()
        for finding in self.open_findings:
            if not self.owns(finding):
                (self._jobs if finding.job else self._nodes).drop(finding)

    def decode_sample(self, message: Message) -> Sample | None:
        """Return as much of a sample as this replica needs, given all that has been added so far."""
        return self._sieve.sample(message, self._state)

    def decode_part(self, message: Message) -> SnapshotPart:
        return self._sieve.part(message)

    def add(self, message: Sample | SnapshotPart | Snapshot | None, appended: int) -> Sequence[Finding]:
        """Fold one message, and return the findings that opened, changed or resolved in the time leading up to it.

        None is a sample that this replica does not need. It moves time all the same, as it does in the others.
        """
        if appended >= self.now - _TOLERATED_STEP_MS:
            self._behind_since = None
        elif self._has_stepped_back(appended):
            self._start_over()
        changes = self.advance(appended) if appended > self._next_evaluation else ()
        self._last_message = appended
        if isinstance(message, SnapshotPart):
            self._state.add_part(message, appended)
        elif isinstance(message, Snapshot):
            self._state.add_snapshot(message, appended)
        elif message is not None:
            self._state.add_sample(message, appended)
        return changes

    def advance(self, until: int) -> list[Finding]:
        """Run each evaluation that is due before `until`. The caller must have added every earlier message."""
        changes: list[Finding] = []
        first_not_due = -(-until // self._step_ms) * self._step_ms
        if not self._last_message:
            self._next_evaluation = first_not_due
            self._settling.settled_at = max(self._inherited_at, until + int(self.longest_window * 1000))
        while self._next_evaluation < until:
            changes += self._evaluate(self._next_evaluation)
            self._next_evaluation += self._step_ms
            if self.now - self._last_message > 2 * _HOUR_MS + self.longest_window * 1000:
                # After so long a silence, further evaluations would change next to nothing, so skip them.
                self._next_evaluation = first_not_due
        return changes

    def owns(self, finding: Finding) -> bool:
        rule = self._rules.get(finding.rule)
        if rule is None or is_fleet_rule(rule):
            return self._owner.owns_fleet
        if finding.job:
            return self._owner.owns(owner_key(finding.user, finding.job))
        return self._owner.owns(node_key(next(iter(finding.nodes), "")))

    def _has_stepped_back(self, appended: int) -> bool:
        """Return whether the broker's clock has gone back.

        A few old timestamps may come from one broker of several, so all of them must be old for some intervals.
        """
        self._behind_since = min(appended, self._behind_since or appended)
        return appended - self._behind_since >= _INTERVALS_TO_BELIEVE_A_STEP * self._step_ms

    def _start_over(self) -> None:
        """Restart from the earlier time. Otherwise no rule would run until the clock had caught up."""
        log.warning("the broker's clock went back by about %s", duration((self.now - self._last_message) / 1000))
        self._state = ClusterState()
        self._subjects = Subjects(self._enabled, self._settings.exempt, self._owner)
        for each in (self._settling, self._jobs, self._nodes):
            each.start_over()
        self._novelty_notes, self._behind_since = {}, None
        self.now = self._next_evaluation = self._last_message = self._inherited_at = 0

    def _evaluate(self, now: int) -> list[Finding]:
        if now // _HOUR_MS != self.now // _HOUR_MS:
            self._state.forget(now)
            self._jobs.forget(now)
            self._sieve.forget(now)
        self.now = now
        self._subjects.update(self._state.view(now, self._sieve.expected_nodes(self._state.schedule)))
        for name in self._novelty_notes.keys() & self._subjects.nodes.keys():
            self._subjects.nodes[name].facts.notes["node_novelty"] = self._novelty_notes.pop(name)
        subjects = self._subjects
        due = self._checker.check(subjects, now // self._step_ms)
        changes = self._nodes.review(subjects.nodes, now) + self._jobs.review(subjects.jobs, self._state.schedule, now)
        # Report in the order of the rule table, so that a rule can yield to an earlier one in this evaluation.
        return changes + [
            finding for rule in self._rules.values() if rule in due for finding in self._report(rule, due[rule])
        ]

    def _report(self, rule: AnyRule, due: list[Watch[Any]]) -> list[Finding]:
        for name in rule.yields_to:
            due = [watch for watch in due if not self._covers(name, watch.facts, rule.limits.window)]
        if isinstance(rule, JobRule):
            return self._jobs.report(rule, due, self.now)
        return self._nodes.report(rule, due, self._subjects.nodes)

    def _covers(self, rule: str, facts: Facts, within_s: float = 0.0) -> bool:
        if isinstance(facts, JobFacts):
            return self._jobs.covers(rule, facts, within_s)
        assert isinstance(facts, NodeFacts)
        return self._nodes.covers(rule, facts)
