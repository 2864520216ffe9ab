"""Messages and event time in, findings out. It does no I/O and reads no clock, so replay gives the same findings."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from nodetide_consumers.detect.checker import Checker
from nodetide_consumers.detect.compose import job_finding, node_finding, subject_of
from nodetide_consumers.detect.exemptions import check_exemptions
from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.open_findings import OpenFinding, OpenFindings
from nodetide_consumers.detect.rule import AnyRule, JobRule
from nodetide_consumers.detect.rules import RULE_TABLE
from nodetide_consumers.detect.subjects import SoleOwner, SubjectOwner, Subjects, Watch, is_fleet_rule, turn_of
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.wording import duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot, SnapshotPart
from nodetide_schemas.settings.detect import DetectSettings

log = logging.getLogger(__name__)

_HOUR_MS = 3_600_000
# If the broker's clock steps back by less than this, the engine just waits for it to catch up.
_TOLERATED_STEP_MS = 60_000
_INTERVALS_TO_BELIEVE_A_STEP = 3
# An array's tasks start in waves. Its finding stays open this long, so that each wave does not open a new one.
_ARRAY_RESOLVES_AFTER_S = 3600.0


class Engine:
    """Folds messages, which must come in the order of their times, and evaluates the rules at fixed moments."""

    def __init__(
        self,
        cluster: str,
        settings: DetectSettings,
        owner: SubjectOwner | None = None,
        rule_table: Sequence[type[AnyRule]] = RULE_TABLE,
    ) -> None:
        check_exemptions(settings.exempt, [kind.name for kind in rule_table])
        self._cluster, self._settings, self._owner = cluster, settings, owner or SoleOwner()
        self._rules = {kind.name: kind(settings) for kind in rule_table}
        enabled = self._enabled = [rule for rule in self._rules.values() if rule.limits.enabled]
        self.longest_window: float = max((rule.limits.window for rule in enabled), default=0.0)
        self._state = ClusterState()
        self._subjects = Subjects(enabled, settings.exempt, self._owner)
        self._open_findings = OpenFindings()
        self._checker = Checker(enabled, settings.interval, self._open_findings)
        self._step_ms = int(settings.interval * 1000)
        self._next_evaluation = 0
        self._last_message = 0
        self._behind_since: int | None = None
        self._inherited_at = 0
        self._settled_at = 0
        """From this time on, the engine has seen a whole window, and may resolve the findings that it inherited."""
        self._novelty_notes: dict[str, Any] = {}
        self.now = 0
        """The time of the latest evaluation."""

    @property
    def open_findings(self) -> list[Finding]:
        return [entry.finding for entry in self._open_findings.by_id.values()]

    @property
    def rule_errors(self) -> int:
        return self._checker.errors

    def inherit(self, findings: Iterable[Finding], now: int) -> None:
        """Adopt the findings that were published before this engine started.

        None of them resolves before `now`, or before the engine has seen the longest window of messages.
        """
        self._inherited_at = now
        for finding in sorted(filter(self.owns, findings), key=lambda finding: finding.opened):
            rule = self._rules.get(finding.rule)
            self._open_findings.inherit(
                finding, finding.nodes if rule and is_fleet_rule(rule) else [subject_of(finding)]
            )

    def keep_learning_of(self, earlier: "Engine") -> None:
        """Copy what the novelty rule learnt in an earlier engine. A replay is too short to learn it again."""
        nodes = earlier._subjects.nodes.items()
        learnt = {name: watch.facts.notes.get("node_novelty") for name, watch in nodes}
        self._novelty_notes = earlier._novelty_notes | {name: notes for name, notes in learnt.items() if notes}

    def drop_unowned(self) -> None:
        """Forget the subjects and findings that another replica now owns, without resolving those findings."""
        self._subjects.drop_unowned()
        for entry in [entry for entry in self._open_findings.by_id.values() if not self.owns(entry.finding)]:
            self._open_findings.drop(entry)

    def add(self, message: Sample | SnapshotPart | Snapshot, appended: int) -> Sequence[Finding]:
        """Fold one message, and return the findings that opened or resolved in the time leading up to it."""
        if appended >= self.now - _TOLERATED_STEP_MS:
            self._behind_since = None
        elif self._has_stepped_back(appended):
            self._start_over()
        changes = self.advance(appended) if appended > self._next_evaluation else ()
        self._last_message = appended
        if isinstance(message, Sample):
            self._state.add_sample(message, appended)
        elif isinstance(message, SnapshotPart):
            self._state.add_part(message, appended)
        else:
            self._state.add_snapshot(message, appended)
        return changes

    def advance(self, until: int) -> list[Finding]:
        """Run each evaluation that is due before `until`. The caller must have added every earlier message."""
        changes: list[Finding] = []
        first_not_due = -(-until // self._step_ms) * self._step_ms
        if not self._last_message:
            self._next_evaluation = first_not_due
            self._settled_at = max(self._inherited_at, until + int(self.longest_window * 1000))
        while self._next_evaluation < until:
            changes += self._evaluate(self._next_evaluation)
            self._next_evaluation += self._step_ms
            if self.now - self._last_message > 2 * _HOUR_MS + self.longest_window * 1000:
                # After so long a silence, further evaluations would change nothing, so skip them.
                self._next_evaluation = first_not_due
        return changes

    def owns(self, finding: Finding) -> bool:
        rule = self._rules.get(finding.rule)
        return self._owner.owns_fleet if rule is None or is_fleet_rule(rule) else self._owner.owns(subject_of(finding))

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
        self._open_findings.start_over()
        self._novelty_notes, self._behind_since = {}, None
        self.now = self._next_evaluation = self._last_message = self._inherited_at = 0

    def _evaluate(self, now: int) -> list[Finding]:
        if now // _HOUR_MS != self.now // _HOUR_MS:
            self._state.forget(now)
        self.now = now
        self._subjects.update(self._state.view(now))
        for name in self._novelty_notes.keys() & self._subjects.nodes.keys():
            self._subjects.nodes[name].facts.notes["node_novelty"] = self._novelty_notes.pop(name)
        due = self._checker.check(self._subjects, now // self._step_ms)
        resolved = self._resolve()
        # Open findings in the order of the rule table, so that a rule can yield to an earlier one in this evaluation.
        return resolved + [
            finding for rule in self._rules.values() if rule in due for finding in self._open(rule, due[rule])
        ]

    def _open(self, rule: AnyRule, due: list[Watch[Any]]) -> list[Finding]:
        due = [watch for watch in due if not self._yields(rule, watch.facts.subject)]
        opened = []
        for group in self._group_nodes(rule, due) if is_fleet_rule(rule) else _group_by_subject(due):
            compose: Any = job_finding if isinstance(rule, JobRule) else node_finding
            try:
                finding = compose(self._cluster, rule, [watch.facts for watch in group])
            except Exception:
                self._checker.count_failure(rule)
                continue
            self._open_findings.open(finding, list(dict.fromkeys(watch.facts.subject for watch in group)))
            opened.append(finding)
        return opened

    def _yields(self, rule: AnyRule, subject: str) -> bool:
        return any(self._open_findings.covers(name, subject, self.now) for name in rule.yields_to)

    def _group_nodes(self, rule: AnyRule, due: list[Watch[Any]]) -> list[list[Watch[Any]]]:
        """Group nodes that fail together, so that they get one finding.

        When the first node's wait ends, include every node that is at least halfway through its own.
        """
        # An inherited finding may have had more nodes than it lists. During the replay, nodes that are due are taken
        # to be those omitted ones, so that they do not open a second finding.
        while due and self.now <= self._settled_at and (entry := self._open_findings.with_omitted_nodes(rule.name)):
            room = min(entry.omitted_nodes, len(due))
            entry.omitted_nodes -= room
            self._open_findings.add_members(entry, [watch.facts.subject for watch in due[:room]])
            due = due[room:]
        if not due:
            return []
        watched = [watch for watch in self._subjects.nodes.values() if rule in watch.rules]
        alike = [
            watch
            for watch in watched
            if rule in watch.timers
            and watch.timers[rule].lasted >= rule.wait / 2
            and not self._open_findings.covers(rule.name, watch.facts.subject, self.now)
            and rule.check(watch.facts)
        ]
        if len(alike) >= min(self._settings.group_nodes, len(watched)):
            return [sorted(alike, key=lambda watch: watch.facts.subject)]
        return [[watch] for watch in due]

    def _resolve(self) -> list[Finding]:
        checker = self._checker
        entries = [
            entry
            for entry in self._open_findings.by_id.values()
            # Skip a finding whose opening the replay has not reached. Once the replay is over, a finding that opened
            # in the future can only come from a wrong clock, so it is judged like any other.
            if min(entry.finding.opened, self._settled_at) <= self.now
            and (not entry.finding.job or checker.is_turn_of(turn_of(entry.subject)))
        ]
        job_subjects = {entry.subject for entry in entries if entry.finding.job}
        jobs: dict[str, list[Watch[JobFacts]]] = defaultdict(list)
        for watch in self._subjects.jobs.values() if job_subjects else ():
            if watch.facts.subject in job_subjects:
                jobs[watch.facts.subject].append(watch)
        for entry in entries:
            self._release_recovered(entry, jobs.get(entry.subject, []))
        return [
            self._open_findings.resolve(entry, self.now)
            for entry in entries
            if not entry.members and self._may_end(entry)
        ]

    def _may_end(self, entry: OpenFinding) -> bool:
        return not entry.inherited or self.now >= self._settled_at

    def _release_recovered(self, entry: OpenFinding, tasks: list[Watch[JobFacts]]) -> None:
        finding, seconds, resolve_after = entry.finding, self._settings.interval, self._settings.resolve_after
        if finding.job:
            seconds *= self._checker.turns
            if tasks and tasks[0].facts.is_task:
                resolve_after = max(resolve_after, _ARRAY_RESOLVES_AFTER_S)
            # A requeued job's new run is not the one that the finding is about.
            tasks = [task for task in tasks if task.facts.is_task or _is_same_run(task.facts, finding)]
        nodes = self._subjects.nodes
        for member, recovery in list(entry.members.items()):
            watches: Sequence[Watch[Any]] = tasks if finding.job else [nodes[member]] if member in nodes else []
            if recovery.is_complete(self._persists(finding, watches), seconds, resolve_after) and self._may_end(entry):
                self._open_findings.release(entry, member)

    def _persists(self, finding: Finding, watches: Sequence[Watch[Any]]) -> bool | None:
        """Return whether the fault still shows on a node, a job or any task of an array, or None if unknown."""
        rule = self._rules.get(finding.rule)
        if rule is None:
            return False
        try:
            verdicts = [rule.persists(watch.facts, finding) for watch in watches if rule in watch.rules]
        except Exception:
            self._checker.count_failure(rule)
            return None
        if any(verdicts):
            return True
        if isinstance(rule, JobRule) and all(watch.facts.is_over for watch in watches):
            return False  # the job has ended, so an unknown verdict would stay unknown
        return None if None in verdicts else False


def _group_by_subject(watches: Iterable[Watch[Any]]) -> Iterable[list[Watch[Any]]]:
    groups = defaultdict(list)
    for watch in watches:
        groups[watch.facts.subject].append(watch)
    return groups.values()


def _is_same_run(job: JobFacts, finding: Finding) -> bool:
    return job.live.scheduled is None or job.started <= finding.opened
