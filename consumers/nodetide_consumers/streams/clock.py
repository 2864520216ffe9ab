"""The broker's time, which stamps every message, as seen from a machine whose own clock may be wrong."""

import time
from collections.abc import Callable

from nodetide_consumers.model.timing import CLOCKS_AGREE_MS
from nodetide_schemas.record import now_ms

_TOLERANCE_MS = 2000
_CONFIRM_AFTER_MS = 5000


class BrokerClock:
    """Starts from this machine's time, and then runs on the monotonic clock and the stamps of fresh messages."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic, start: int | None = None) -> None:
        self._monotonic = monotonic
        self._offset = (now_ms() if start is None else start) - self._ticks()
        self._doubt: tuple[int, int] | None = None  # another offset, and when it was first seen
        self.is_confirmed = False
        """Whether a stamp has borne this time out."""

    def now(self) -> int:
        return self._ticks() + self._offset

    def observe(self, appended: int) -> None:
        """Take the stamp of a message that was the newest in its partition when it was read."""
        ticks = self._ticks()
        offset = appended - ticks
        leaps = self.is_confirmed and offset > self._offset + CLOCKS_AGREE_MS
        if offset >= self._offset - _TOLERANCE_MS and not leaps:
            self._offset = max(self._offset, offset)
            self._doubt, self.is_confirmed = None, True
        elif self._doubt is None or abs(offset - self._doubt[0]) > _TOLERANCE_MS:
            # One stamp proves nothing: the senders may have stopped long ago, or one broker's clock may be wrong.
            self._doubt = offset, ticks
        elif ticks - self._doubt[1] >= _CONFIRM_AFTER_MS:
            self._offset = max(offset, self._doubt[0])
            self._doubt, self.is_confirmed = None, True

    def _ticks(self) -> int:
        return int(self._monotonic() * 1000)
