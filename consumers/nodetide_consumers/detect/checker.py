"""Asks the rules about every job and node, and times their symptoms. This is the detector's hottest loop."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nodetide_consumers.detect.facts import Facts
from nodetide_consumers.detect.rule import AnyRule, JobRule
from nodetide_consumers.detect.subjects import Subjects, Watch
from nodetide_consumers.detect.symptom_timer import SymptomTimer
from nodetide_schemas.findings import Finding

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

    def __init__(self, rules: Sequence[AnyRule], interval: float, is_reported: Callable[[str, Facts], bool]) -> None:
        self._interval, self._is_reported = interval, is_reported
        self._urgent = [rule for rule in rules if isinstance(rule, JobRule) and rule.urgent]
        windows = [rule.limits.window for rule in rules if isinstance(rule, JobRule) and not rule.urgent]
        self.turns = _TURNS if min(windows, default=0) >= _INTERVALS_IN_A_LONG_WINDOW * interval else 1
        self._turn = 0
        self._failed_rules: set[str] = set()
        self.errors = 0
        self.still_showing: Due = {}
        """The jobs and nodes that have a finding, and showed its symptom in the latest evaluation."""

    def check(self, subjects: Subjects, evaluation: int) -> Due:
        due: Due = defaultdict(list)
        self.still_showing = defaultdict(list)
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
        for job in subjects.ended:
            self._check_at_end(job, due)
        for node in subjects.nodes.values():
            self._check(node, node.rules, due)
        return due

    def persists(self, rule: AnyRule | None, watch: Watch[Any] | None, finding: Finding) -> bool | None:
        """Return whether a finding's fault still shows on one job or node, or None if that is unknown."""
        if rule is None or watch is None or rule not in watch.rules:
            return False
        try:
            return rule.persists(watch.facts, finding)
        except Exception:
            self.count_failure(rule)
            return None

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

    def _check_at_end(self, job: Watch[Any], due: Due) -> None:
        for rule in job.rules:
            try:
                if isinstance(rule, JobRule) and rule.check_at_end(job.facts):
                    (self.still_showing if self._is_reported(rule.name, job.facts) else due)[rule].append(job)
            except Exception:
                self.count_failure(rule)

    def _has_lasted(self, watch: Watch[Any], rule: AnyRule, present: bool | None) -> bool:
        if self._is_reported(rule.name, watch.facts):
            if present:
                self.still_showing[rule].append(watch)
        elif rule in watch.rules:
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
