"""What a reader of node-wide values has to do."""

from typing import Any, Protocol

Fields = dict[str, Any]


class Collector(Protocol):
    def read(self, now: float) -> Fields:
        """Return fields of a sample. `now` is monotonic time.

        Raise FileNotFoundError if the node has no such source, and anything else if the source failed.
        """
