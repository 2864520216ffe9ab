"""How fast one value has been rising, in constant memory."""

from array import array

_PARTS = 4
_POINTS_PER_PART = 3
_POINTS = _PARTS * _POINTS_PER_PART + 1
_AT_REST = 1.005


class Trend:
    """Divides the window into steps, and keeps the value's minimum (its floor) in each.

    A leak raises the floor from step to step, while memory that is repeatedly taken and freed does not.
    """

    __slots__ = ("_floors", "_is_partial", "_low", "_step_ends", "_step_ms", "level", "rates")

    def __init__(self, window: float) -> None:
        # The first step is usually partial and is discarded, so the window must hold one step more than is kept.
        self._step_ms = max(1, int(window * 1000 / (_POINTS + 1)))
        self._floors = array("d")
        self._low = 0.0
        self._is_partial = True
        self._step_ends = 0
        self.rates: list[float] | None = None
        """The change per second in each quarter of the window, oldest first. None until a window has been seen."""
        self.level = 0.0
        """The highest level at which the value stayed flat for two steps, up to the start of the window."""

    @property
    def part_seconds(self) -> float:
        """The time that each of `rates` covers."""
        return _POINTS_PER_PART * self._step_ms / 1000

    def add(self, now: int, value: float) -> None:
        if now >= self._step_ends:
            self._end_step(now)
            self._low = value
        elif value < self._low:
            self._low = value

    def _end_step(self, now: int) -> None:
        floors, step_ms = self._floors, self._step_ms
        steps = (now - self._step_ends) // step_ms + 1
        if not self._step_ends or steps > _POINTS_PER_PART:  # too long a gap to bridge
            del floors[:]
            self.rates, self._is_partial = None, True
        elif self._is_partial:
            # The start of this step was missed, so its floor is too high, and would make a slowing climb look steady.
            self._is_partial = False
        else:
            floors.extend([self._low] * steps)
            del floors[:-_POINTS]
        self._step_ends = (now // step_ms + 1) * step_ms
        if len(floors) == _POINTS:
            if floors[2] <= floors[0] * _AT_REST:
                self.level = max(self.level, floors[2])
            ends, seconds = floors[::_POINTS_PER_PART], self.part_seconds
            self.rates = [(ends[part + 1] - ends[part]) / seconds for part in range(_PARTS)]
