"""Asks the rules about every job and node, and waits out their windows. This is the detector's hottest loop."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from nodetide_consumers.detect.hold import Hold
from nodetide_consumers.detect.ledger import Ledger
from nodetide_consumers.detect.roster import Roster, Watch
from nodetide_consumers.detect.rule import AnyRule, JobRule

log = logging.getLogger(__name__)

Ripe = dict[AnyRule, list[Watch[Any]]]
"""The symptoms that have lasted for their whole wait."""

_TURNS = 3
_INTERVALS_IN_A_LONG_WINDOW = 30


class Checker:
    """Where job rules have long windows, jobs take turns: each is looked at in every third evaluation.

    A symptom that has been seen is followed at every evaluation, and is given the time since the job's last turn, so
    taking turns makes no finding later.
    """

    def __init__(self, rules: Sequence[AnyRule], interval: float, ledger: Ledger) -> None:
        self._interval, self._ledger = interval, ledger
        self._urgent = [rule for rule in rules if isinstance(rule, JobRule) and rule.urgent]
        windows = [rule.limits.window for rule in rules if isinstance(rule, JobRule) and not rule.urgent]
        self.turns = _TURNS if min(windows, default=0) >= _INTERVALS_IN_A_LONG_WINDOW * interval else 1
        self._turn = 0
        self._failed_rules: set[str] = set()
        self.errors = 0

    def check(self, roster: Roster, evaluation: int) -> Ripe:
        ripe: Ripe = defaultdict(list)
        turns = self.turns
        turn = self._turn = evaluation % turns
        for job in roster.jobs.values():
            if not job.rules:
                continue
            if job.lot % turns == turn:
                job.facts.add_up()
                self._check(job, job.rules, ripe)
            elif job.holds:
                job.facts.add_up()
                self._check(job, [rule for rule in job.rules if rule in job.holds or rule in self._urgent], ripe)
            else:
                self._check(job, self._urgent, ripe)
        for node in roster.nodes.values():
            self._check(node, node.rules, ripe)
        return ripe

    def is_turn_of(self, lot: int) -> bool:
        return lot % self.turns == self._turn

    def note_failure(self, rule: AnyRule) -> None:
        """A fault in one rule must not cost the others, so its verdict is merely unknown."""
        self.errors += 1
        if rule.name not in self._failed_rules:
            self._failed_rules.add(rule.name)
            log.exception("the rule %s failed; later failures are only counted", rule.name)

    def _check(self, watch: Watch[Any], rules: Iterable[AnyRule], ripe: Ripe) -> None:
        facts, holds = watch.facts, watch.holds
        for rule in rules:
            try:
                present = rule.check(facts)
            except Exception:
                self.note_failure(rule)
                present = None
            if (present or (holds and rule in holds)) and self._has_lasted(watch, rule, present):
                ripe[rule].append(watch)

    def _has_lasted(self, watch: Watch[Any], rule: AnyRule, present: bool | None) -> bool:
        if rule in watch.rules and not self._ledger.covers(rule.name, watch.facts.subject, watch.facts.now):
            hold = watch.holds.get(rule) or Hold(rule.wait, self._head_start(watch, rule))
            if hold.step(present, self._interval):
                watch.holds[rule] = hold
                return bool(present) and hold.lasted >= rule.wait
        watch.holds.pop(rule, None)
        return False

    def _head_start(self, watch: Watch[Any], rule: AnyRule) -> float:
        if not isinstance(rule, JobRule) or rule.urgent:
            return 0.0
        return max(rule.startup(watch.facts), (self.turns - 1) * self._interval)
