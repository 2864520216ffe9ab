"""A causal streaming detector of unusual behaviour in one series.

Three views are taken of the series: the value, its level (a moving average) and its departure from what is usual for
the hour of the week. Each view remembers the range it has lately covered. A point is novel when any view leaves its
range by a good part of that range's width. No distribution is assumed, so spiky and skewed series need no settings of
their own: a spike as high as yesterday's is not novel.
"""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from math import inf, isfinite, nan

BLOCK_POINTS = 32
"""A range is updated once per block of points, and one block late, so that a slow drift cannot widen it as it goes."""

GENERATIONS = 8
"""The remembered points are divided into this many generations, and the oldest generation is forgotten as a whole."""

WARM_UP_POINTS = 5 * BLOCK_POINTS
QUIET_POINTS = 100
"""One event is marked once: after a mark, this many points pass without another."""

HOURS_IN_WEEK = 168
ROUTINE_LEARNING_RATE = 0.2
DEPARTURE_SMOOTHING = 0.4


@dataclass(frozen=True, slots=True)
class Tuning:
    """The settings that `benchmarks.novelty_accuracy` chooses by cross-validation."""

    margin: float = 0.3
    """How far outside its range a view must go, as a share of the range's width."""
    memory_points: int = 1024
    """About how many points are remembered; a multiple of BLOCK_POINTS * GENERATIONS."""
    level_points: int = 32
    """The span of the moving average."""


DEFAULT_TUNING = Tuning()


class _Range:
    """The lowest and highest that one view has been within memory."""

    __slots__ = ("_ceiling", "_floor", "_held_high", "_held_low", "_high", "_highs", "_low", "_lows")

    def __init__(self) -> None:
        self._floor, self._ceiling = -inf, inf
        self._low = self._held_low = inf
        self._high = self._held_high = -inf
        # One more than GENERATIONS, since the newest is still filling.
        self._lows = array("d", [inf]) * (GENERATIONS + 1)
        self._highs = array("d", [-inf]) * (GENERATIONS + 1)

    def is_left_by(self, value: float) -> bool:
        """Note the value in the current block, and say whether it lies beyond the limits."""
        if value < self._low:
            self._low = value
        if value > self._high:
            self._high = value
        return value < self._floor or value > self._ceiling

    def forget(self, generation: int) -> None:
        self._lows[generation], self._highs[generation] = inf, -inf

    def end_block(self, generation: int, margin: float, min_change: float) -> None:
        """Learn the block that was held back, hold back the one that has just ended, and move the limits."""
        self._lows[generation] = min(self._lows[generation], self._held_low)
        self._highs[generation] = max(self._highs[generation], self._held_high)
        self._held_low, self._held_high = self._low, self._high
        self._low, self._high = inf, -inf
        low, high = min(self._lows), max(self._highs)
        if low <= high:
            slack = max(margin * (high - low), min_change)
            self._floor, self._ceiling = low - slack, high + slack


class NoveltyDetector:
    """Marks the points at which one series starts doing something that it has not done lately.

    Memory is constant, and the answer for a point depends only on that point and those before it. `min_change`, in
    the series' own unit, is the smallest step beyond a range that is worth a mark: without it, any movement of a flat
    series is novel.
    """

    __slots__ = (
        "_departure",
        "_departures",
        "_level",
        "_level_rate",
        "_levels",
        "_min_change",
        "_points",
        "_quiet_until",
        "_routine",
        "_tuning",
        "_values",
    )

    def __init__(self, min_change: float = 0.0, tuning: Tuning = DEFAULT_TUNING) -> None:
        self._min_change = min_change
        self._tuning = tuning
        self._level_rate = 2 / (tuning.level_points + 1)
        self.reset()

    def reset(self) -> None:
        """Forget everything at once, as after a change of hardware, and warm up again."""
        self._points = 0
        self._quiet_until = WARM_UP_POINTS
        self._level = self._departure = 0.0
        self._routine = array("d", [nan]) * HOURS_IN_WEEK
        self._values, self._levels, self._departures = _Range(), _Range(), _Range()

    def observe(self, timestamp_s: float, value: float) -> bool:
        """Take the next point and say whether it is novel. A NaN or infinite value is unknown, and changes nothing.

        The timestamp (Unix seconds) only gives the hour of the week, so gaps and repeats do no harm.
        """
        if not isfinite(value):
            return False
        points = self._points = self._points + 1

        # Start with a plain mean. An exponential average would stay close to the first value for most of the warm-up.
        rate = self._level_rate
        level = self._level = self._level + (value - self._level) * (rate if points * rate > 1 else 1 / points)

        hour = int(timestamp_s // 3600) % HOURS_IN_WEEK
        usual = self._routine[hour]
        if usual != usual:  # NaN: a new hour starts from the level, since its first value may be a spike
            usual = level
        self._routine[hour] = usual + (value - usual) * ROUTINE_LEARNING_RATE
        departure = self._departure = self._departure + (value - usual - self._departure) * DEPARTURE_SMOOTHING

        # `|`, not `or`: every view has to see every point.
        novel = self._values.is_left_by(value) | self._levels.is_left_by(level) | self._departures.is_left_by(departure)
        if points % BLOCK_POINTS == 0:
            self._end_block()
        if novel and points > self._quiet_until:
            self._quiet_until = points + QUIET_POINTS
            return True
        return False

    def _end_block(self) -> None:
        age, within = divmod(self._points, self._tuning.memory_points // GENERATIONS)
        generation = age % (GENERATIONS + 1)
        for view in (self._values, self._levels, self._departures):
            if within == 0:
                view.forget(generation)
            view.end_block(generation, self._tuning.margin, self._min_change)
