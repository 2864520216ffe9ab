"""A causal streaming detector of unusual behaviour in one series.

Three views are taken of the series: the value, its level (a moving average) and its departure from what is usual for
the hour of the week. Each view remembers the range it has lately covered. A point is novel when any view leaves its
range by a share of that range's width, or when the value falls in a wide gap between the values seen so far. No
distribution is assumed, so spiky and skewed series need no settings of their own: a spike as high as yesterday's is not
novel.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from dataclasses import dataclass
from math import inf, isfinite, nan

BLOCK_POINTS = 32
"""A range is updated once per block of points, and one block late, so that a slow drift cannot widen it as it goes."""

GENERATIONS = 8
"""The remembered points are divided into this many generations, and the oldest generation is forgotten as a whole."""

WARM_UP_POINTS = 5 * BLOCK_POINTS
QUIET_POINTS = 100
"""One event is marked once: after a mark, this many points pass without another."""

# Until the first block has ended the range's width is unknown, so no gap counts as wide.
_NO_GAPS_YET = 1e300

HOURS_IN_DAY = 24
HOURS_IN_WEEK = 168
ROUTINE_LEARNING_RATE = 0.2
DEPARTURE_SMOOTHING = 0.4


@dataclass(frozen=True, slots=True)
class Tuning:
    """`benchmarks.novelty_accuracy` shows how much the score depends on each of these."""

    value_margin: float = 0.05
    """How far outside its range the value must go, as a share of the range's width. Noise seldom breaks a record that
    has stood for long, so the value has a long memory and a small margin."""
    value_memory_points: int = 4096
    """About how many values are remembered; a multiple of BLOCK_POINTS * GENERATIONS."""
    gap_margin: float = 0.1
    """How far a value inside the range must be from every other, as a share of the range's width."""
    average_margin: float = 0.3
    """The margin of the level and the departure. An average wanders, and so breaks its records often and by little."""
    average_memory_points: int = 1024
    """The memory of those two."""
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

    def extent(self) -> tuple[float, float]:
        """Return the lowest and highest of the blocks that have ended, with the one that is held back."""
        return min(self._held_low, *self._lows), max(self._held_high, *self._highs)

    def end_block(self, points: int, memory_points: int, margin: float, min_change: float) -> None:
        """Learn the block that was held back, hold back the one that has just ended, and move the limits."""
        age, within = divmod(points, memory_points // GENERATIONS)
        generation = age % (GENERATIONS + 1)
        if within == 0:
            self._lows[generation], self._highs[generation] = inf, -inf
        self._lows[generation] = min(self._lows[generation], self._held_low)
        self._highs[generation] = max(self._highs[generation], self._held_high)
        self._held_low, self._held_high = self._low, self._high
        self._low, self._high = inf, -inf
        low, high = min(self._lows), max(self._highs)
        if low <= high:
            slack = margin * (high - low) + min_change
            self._floor, self._ceiling = low - slack, high + slack


class _Gaps:
    """The wide stretches between the lowest and highest value in which no value has fallen.

    They keep one huge spike from hiding a smaller one, and show a new level between two usual ones. A gap is at least
    two margins wide, so there are only a few, and most series have none.
    """

    __slots__ = ("_clearance", "_edges", "end", "start")

    def __init__(self) -> None:
        self._clearance = _NO_GAPS_YET
        # The first and last value of each stretch that has values, in order. The gaps lie between those stretches.
        self._edges: list[float] = []
        # The stretch that the last value fell in. Most values fall there too, and then there is nothing to note.
        self.start, self.end = inf, -inf

    def is_entered_by(self, value: float) -> bool:
        """Note the value, and say whether it lies in a gap and well clear of both its edges."""
        edges, place = self._edges, bisect_left(self._edges, value)
        is_clear = False
        if place % 2 == 0:
            below = value - edges[place - 1] if place else inf
            above = edges[place] - value if place < len(edges) else inf
            is_clear = self._clearance < below < inf and self._clearance < above < inf
            # The value becomes a stretch of its own, or joins those of its neighbours that are near.
            joins_below, joins_above = below <= 2 * self._clearance, above <= 2 * self._clearance
            edges[place - joins_below : place + joins_above] = [value] * (2 - joins_below - joins_above)
            place += -1 if joins_below else 1
        self.start, self.end = edges[place - 1], edges[place]
        return is_clear

    def fit(self, low: float, high: float, margin: float, min_change: float) -> None:
        """Follow the range of values as it widens or is forgotten."""
        self._clearance = margin * (high - low) + min_change
        edges = [low]
        for place in range(1, len(self._edges) - 1, 2):
            start, end = self._edges[place : place + 2]
            if low <= start and end <= high and end - start > 2 * self._clearance:
                edges += start, end
        self._edges = [*edges, high]
        self.start, self.end = low, self._edges[1]


class NoveltyDetector:
    """Marks the points at which one series starts doing something that it has not done lately.

    Memory is constant, and the answer for a point depends only on that point and those before it. `min_change`, in
    the series' own unit, is added to every margin: without it, any movement of a flat series is novel.
    """

    __slots__ = (
        "_departure",
        "_departures",
        "_gaps",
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
        self._gaps = _Gaps()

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
        if usual != usual:  # NaN: in the first week, an hour starts from the same hour of the day before
            usual = self._routine[hour - HOURS_IN_DAY]
            if usual != usual:  # and on the first day from the level, since its first value may be a spike
                usual = level
        self._routine[hour] = usual + (value - usual) * ROUTINE_LEARNING_RATE
        departure = self._departure = self._departure + (value - usual - self._departure) * DEPARTURE_SMOOTHING

        # `|`, not `or`: every view has to see every point.
        novel = self._values.is_left_by(value) | self._levels.is_left_by(level) | self._departures.is_left_by(departure)
        gaps = self._gaps
        if not gaps.start <= value <= gaps.end:
            novel |= gaps.is_entered_by(value)
        if points % BLOCK_POINTS == 0:
            self._end_block()
        if novel and points > self._quiet_until:
            self._quiet_until = points + QUIET_POINTS
            return True
        return False

    def _end_block(self) -> None:
        points, tuning, min_change = self._points, self._tuning, self._min_change
        self._values.end_block(points, tuning.value_memory_points, tuning.value_margin, min_change)
        self._gaps.fit(*self._values.extent(), tuning.gap_margin, min_change)
        for view in (self._levels, self._departures):
            view.end_block(points, tuning.average_memory_points, tuning.average_margin, min_change)
