"""What a reader of node-wide values has to do."""

from collections.abc import Callable
from typing import Any, Protocol

SampleFields = dict[str, Any]
Clock = Callable[[], float]
"""Gives monotonic time."""

# At a shorter interval, values that move slowly are read only as often as at the default one.
LONG_INTERVAL_S = 4.5
SELDOM_EVERY_S = 9.5


class Collector(Protocol):
    def read(self, now: float) -> SampleFields:
        """Return fields of a sample. `now` is monotonic time.

        Raise FileNotFoundError if the node has no such source, and anything else if the source failed.
        """


class SlowCollector(Protocol):
    def read(self, clock: Clock) -> SampleFields:
        """The same for a source that may stall. Ask the time after reading, or a stall would become a spike."""
