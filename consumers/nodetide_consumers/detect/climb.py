"""How a job's memory has risen, at any pace from minutes to days, in bounded memory."""

from array import array
from bisect import bisect_right
from itertools import pairwise
from statistics import median
from typing import NamedTuple

# All amounts are shares of the memory limit.
_STEP = 0.01
# A climb must stand out from how the job's memory has wavered: it must rise three times as far, within these bounds.
_LEAST_RISE, _PLAIN_RISE, _TIMES_THE_FALL = 0.06, 0.15, 3
# A climb is judged once it has taken this much of the room that was left when it began. Whatever its pace, twice as
# long as it has lasted is then left to act in.
_ROOM_TAKEN = 1 / 3
# Longer spans are tried too, since a leak that comes in steps looks uneven over a few of them.
_SPANS = (1, 1.5, 2, 3)
_LEAST_QUARTER = 0.5  # of the mean rise in a quarter of the span
_LEAST_PACE = 0.8  # the rise in the span's second half over that in its first
_TOOTH, _STEPS_IN_A_TOOTH = 0.1, 3
_SLOWER = 0.6
_LEAST_AT_REST, _SHORTEST_REST_S, _STEPS_IN_A_REST = 0.05, 45.0, 3


class Growth(NamedTuple):
    """A steady climb."""

    seen: int
    seconds: float
    rate: float
    """The share of the limit that it takes each second."""
    share: float
    is_new_phase: bool
    """The job had rested, or grown more slowly, before this. Loading data goes at one pace from the start, or slows."""


class Climb:
    """Keeps, for each level, the time since which memory has not been below it.

    A leak raises this floor, while memory that is taken and freed again leaves no trace in it.
    """

    __slots__ = (
        "_least_rise",
        "_levels",
        "_peak",
        "_shortest",
        "_since",
        "_slow_peak",
        "first_seen",
        "freed_from",
        "growth",
    )

    def __init__(self, now: int, share: float, shortest: float, *, has_past: bool) -> None:
        self._levels, self._since = array("f", [share]), array("d", [now / 1000])
        self._shortest, self.first_seen = shortest, now
        self._peak, self._least_rise = share, _LEAST_RISE
        self._slow_peak = share if has_past else 0.0  # how it got there is unknown
        self.freed_from = 0.0
        """The highest level that the job has climbed to and then freed. It can be expected to do so again."""
        self.growth: Growth | None = None
        """The latest steady climb, until it stops."""

    def add(self, now: int, share: float) -> None:
        top = self._levels[-1]
        if share >= top + _STEP and top < 1:
            self._rise(now, share)
        elif share <= top - _STEP:
            self._fall(share)
        growth = self.growth
        if growth and ((now - growth.seen) / 1000 > growth.seconds / 2 or share < growth.share - self._least_rise):
            self.growth = None

    def _rise(self, now: int, share: float) -> None:
        levels = self._levels
        levels.append(share)
        self._since.append(now / 1000)
        self._peak = max(self._peak, share)
        if len(levels) > _STEPS_IN_A_TOOTH and levels[-_STEPS_IN_A_TOOTH] >= share - _TOOTH:
            self._slow_peak = max(self._slow_peak, share)
        if share >= self.freed_from + _ROOM_TAKEN * (1 - self.freed_from):
            self.growth = self._steady_growth(now, share) or self.growth

    def _fall(self, share: float) -> None:
        kept = bisect_right(self._levels, share)
        del self._levels[kept + 1 :], self._since[kept + 1 :]
        if kept and share < self._levels[kept - 1] + _STEP:
            del self._levels[kept:], self._since[kept:]
        else:
            self._levels[kept] = share
        self._least_rise = min(max(self._least_rise, _TIMES_THE_FALL * (self._peak - share)), _PLAIN_RISE)
        if share <= self._slow_peak - _TOOTH:
            self.freed_from = max(self.freed_from, self._slow_peak)

    def _steady_growth(self, now: int, share: float) -> Growth | None:
        base = min((share - _ROOM_TAKEN) / (1 - _ROOM_TAKEN), share - self._least_rise)
        below = bisect_right(self._levels, base)
        if not below:
            return None
        shortest = max(now / 1000 - self._since[below - 1], self._shortest)
        for seconds in (shortest * factor for factor in _SPANS):
            if rate := self._steady_rate(now / 1000, seconds):
                return Growth(now, seconds, rate, share, self._was_slower(rate, before=now / 1000 - seconds / 2))
        return None

    def _steady_rate(self, end: float, seconds: float) -> float | None:
        if seconds <= 0 or end - seconds < self._since[0]:
            return None
        levels = (self._level_at(end - seconds * quarter / 4, seconds / 4) for quarter in (4, 3, 2, 1, 0))
        rises = [later - earlier for earlier, later in pairwise(levels)]
        is_even = min(rises) >= _LEAST_QUARTER * sum(rises) / 4
        keeps_pace = sum(rises[2:]) >= _LEAST_PACE * max(sum(rises[:2]), sum(rises[1:3]), 2 * rises[1])
        rise = 4 * median(rises)  # the last quarter may end on a spike
        return rise / seconds if is_even and keeps_pace and rise >= self._least_rise else None

    def _level_at(self, time: float, longest_step: float) -> float:
        """A slope is assumed between two levels, unless they are so far apart in time that it was a rest and a jump."""
        levels, since = self._levels, self._since
        after = bisect_right(since, time)
        if after == len(since) or (step := since[after] - since[after - 1]) > longest_step:
            return levels[after - 1]
        return levels[after - 1] + (levels[after] - levels[after - 1]) * (time - since[after - 1]) / step

    def _was_slower(self, rate: float, before: float) -> bool:
        pauses = [later - earlier for earlier, later in pairwise(self._since)]
        rest = max(_SHORTEST_REST_S, _STEPS_IN_A_REST * max(_STEP / rate, median(pauses)))
        steps = [
            (pause, (higher - lower) / pause)
            for began, pause, (lower, higher) in zip(self._since, pauses, pairwise(self._levels), strict=False)
            if lower >= _LEAST_AT_REST and pause > 0 and began < before
        ]
        first_rates = [step_rate for _, step_rate in steps[: len(steps) // 2]]
        return any(pause >= rest for pause, _ in steps) or median(first_rates or [rate]) < _SLOWER * rate
