"""Simulated time, in Unix seconds."""

import heapq
from collections.abc import Callable
from itertools import count

MINUTE = 60.0
HOUR = 3600.0
DAY = 86_400.0


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)


class Timeline:
    """Runs actions in order of time, and those due together in the order given."""

    def __init__(self, start: float) -> None:
        self.start = self.now = start
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def after(self, delay: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + delay, next(self._order), action))

    def every(self, period: float, action: Callable[[], object]) -> None:
        """Run the action now, and again after each period."""

        def repeat() -> None:
            action()
            self.after(period, repeat)

        self.after(0, repeat)

    def advance(self, until: float) -> None:
        while self._due and self._due[0][0] <= until:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.now = until
