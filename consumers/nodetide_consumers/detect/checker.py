"""Asks the rules about every job and node, and times their symptoms. This is the detector's hottest loop."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from nodetide_consumers.detect.open_findings import OpenFindings
from nodetide_consumers.detect.rule import AnyRule, JobRule
from nodetide_consumers.detect.subjects import Subjects, Watch
from nodetide_consumers.detect.symptom_timer import SymptomTimer

log = logging.getLogger(__name__)

Due = dict[AnyRule, list[Watch[Any]]]
"""For each rule, the jobs or nodes whose symptom has lasted long enough to open a finding."""

_TURNS = 3
_INTERVALS_IN_A_LONG_WINDOW = 30


class Checker:
    """To save CPU, each job is checked only in every third evaluation, provided that all job rules have long windows.

    That delays no finding. Once a symptom is seen it is checked in every evaluation, and its timer starts with the time
    that has passed since the job's previous turn.
    """

    def __init__(self, rules: Sequence[AnyRule], interval: float, open_findings: OpenFindings) -> None:
        self._interval, self._open_findings = interval, open_findings
        self._urgent = [rule for rule in rules if isinstance(rule, JobRule) and rule.urgent]
        windows = [rule.limits.window for rule in rules if isinstance(rule, JobRule) and not rule.urgent]
        self.turns = _TURNS if min(windows, default=0) >= _INTERVALS_IN_A_LONG_WINDOW * interval else 1
        self._turn = 0
        self._failed_rules: set[str] = set()
        self.errors = 0

    def check(self, subjects: Subjects, evaluation: int) -> Due:
        due: Due = defaultdict(list)
        turns = self.turns
        turn = self._turn = evaluation % turns
        for job in subjects.jobs.values():
            if not job.rules:
                continue
            if job.turn_number % turns == turn:
                job.facts.add_up()
                self._check(job, job.rules, due)
            elif job.timers:
                job.facts.add_up()
                self._check(job, [rule for rule in job.rules if rule in job.timers or rule in self._urgent], due)
            else:
                self._check(job, self._urgent, due)
        for node in subjects.nodes.values():
            self._check(node, node.rules, due)
        return due

    def is_turn_of(self, turn_number: int) -> bool:
        return turn_number % self.turns == self._turn

    def count_failure(self, rule: AnyRule) -> None:
        """Count a rule's exception, and log its first. A broken rule must not stop the others."""
        self.errors += 1
        if rule.name not in self._failed_rules:
            self._failed_rules.add(rule.name)
            log.exception("the rule %s failed; later failures are only counted", rule.name)

    def _check(self, watch: Watch[Any], rules: Iterable[AnyRule], due: Due) -> None:
        facts, timers = watch.facts, watch.timers
        for rule in rules:
            try:
                present = rule.check(facts)
            except Exception:
                self.count_failure(rule)
                present = None
            if (present or (timers and rule in timers)) and self._has_lasted(watch, rule, present):
                due[rule].append(watch)

    def _has_lasted(self, watch: Watch[Any], rule: AnyRule, present: bool | None) -> bool:
        if rule in watch.rules and not self._open_findings.covers(rule.name, watch.facts.subject, watch.facts.now):
            timer = watch.timers.get(rule) or SymptomTimer(rule.wait, self._head_start(watch, rule))
            if timer.step(present, self._interval):
                watch.timers[rule] = timer
                return bool(present) and timer.lasted >= rule.wait
        watch.timers.pop(rule, None)
        return False

    def _head_start(self, watch: Watch[Any], rule: AnyRule) -> float:
        """Return the seconds for which a symptom that has just been seen may already have been there."""
        if not isinstance(rule, JobRule) or rule.urgent:
            return 0.0
        return max(rule.startup(watch.facts), (self.turns - 1) * self._interval)
