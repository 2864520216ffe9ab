"""How often runs on a node should have failed, going by the same users' runs on other nodes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, log
from typing import NamedTuple

# A rate that rests on little is drawn towards the wider one, as if it had this much more evidence of that.
_PRIOR_DAYS, _PRIOR_RUNS = 2.0, 1.0
_RARE = 0.005
_BISECTIONS = 30
_STEEPEST_TILT = 12.0


class RunDay(NamedTuple):
    """One user's runs of one kind that ended on one day. A broken script fails them all, so they are one trial."""

    user: str
    kind: tuple[str, int]
    """The queue, and a class of size."""
    day: int


@dataclass(slots=True)
class Outcomes:
    runs: float = 0
    failed: float = 0

    def add(self, runs: float, failed: float) -> None:
        self.runs += runs
        self.failed += failed


class Trial(NamedTuple):
    outcomes: Outcomes
    chance: float
    """That one of its runs fails, if the node is like the others."""


def _levels(day: RunDay) -> tuple[object, ...]:
    return None, day.kind, day.user, (day.user, day.kind)


class FailureRates:
    """Each day counts once towards a rate, however many runs it had."""

    def __init__(self) -> None:
        self._days: dict[RunDay, Outcomes] = defaultdict(Outcomes)
        self._levels: dict[object, Outcomes] = defaultdict(Outcomes)

    def add(self, day: RunDay, runs: float, failed: float) -> None:
        """Negative counts take runs out again."""
        known = self._days[day]
        self._weigh(day, known, -1)
        known.add(runs, failed)
        self._weigh(day, known, 1)

    def _weigh(self, day: RunDay, outcomes: Outcomes, sign: int) -> None:
        for level in _levels(day) if outcomes.runs else ():
            self._levels[level].add(sign, sign * outcomes.failed / outcomes.runs)

    def trials(self, on_node: dict[RunDay, Outcomes]) -> list[Trial]:
        """Leave the node's own runs out of every rate, or a bad node would raise what is expected of it."""
        own: dict[object, Outcomes] = defaultdict(Outcomes)
        for day, outcomes in on_node.items():
            all_runs = self._days[day].runs
            for level in _levels(day):
                own[level].add(outcomes.runs / all_runs, outcomes.failed / all_runs)
        trials = []
        for day, outcomes in on_node.items():
            chance = 0.5
            for level in _levels(day):
                chance = _drawn_towards(chance, self._levels[level], own[level], _PRIOR_DAYS)
            chance = _drawn_towards(chance, self._days[day], outcomes, _PRIOR_RUNS)
            trials.append(Trial(outcomes, min(max(chance, _RARE), 1 - _RARE)))
        return trials


def _drawn_towards(wider: float, whole: Outcomes, own: Outcomes, weight: float) -> float:
    return (whole.failed - own.failed + weight * wider) / (whole.runs - own.runs + weight)


def surprise(trials: Iterable[Trial]) -> float:
    """Return how unlikely so many failures are: at most e to the minus this (Chernoff's bound)."""
    trials = list(trials)
    seen = sum(trial.outcomes.failed / trial.outcomes.runs for trial in trials)
    if seen <= sum(trial.chance for trial in trials):
        return 0.0
    # Find the factor on each trial's odds that makes this many failures the expected number.
    low, high = 0.0, _STEEPEST_TILT
    for _ in range(_BISECTIONS):
        factor = exp(tilt := (low + high) / 2)
        expected = sum(chance * factor / (1 - chance + chance * factor) for _, chance in trials)
        low, high = (tilt, high) if expected < seen else (low, tilt)
    return low * seen - sum(log(1 - chance + chance * exp(low)) for _, chance in trials)
