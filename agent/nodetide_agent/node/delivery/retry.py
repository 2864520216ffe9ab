"""When to try Kafka again, so that a whole cluster's agents do not hammer a broker that is starting."""

import os
from collections import deque

ATTEMPTS_A_MINUTE = 6
_PAUSES_S = (2.0, 6.0, 14.0)
_WINDOW_S = 61.0


def _jitter() -> float:
    return os.urandom(1)[0] / 255


class RetrySchedule:
    """Pauses grow with each failure in a row, and no minute ever holds more than six attempts."""

    def __init__(self) -> None:
        self._attempts: deque[float] = deque(maxlen=ATTEMPTS_A_MINUTE)
        self._failures = 0

    def attempted(self, now: float, connections: int = 1) -> None:
        self._attempts.extend([now] * connections)

    def succeeded(self) -> None:
        self._failures = 0

    def after_failure(self, now: float) -> float:
        """Return the time of the next attempt."""
        pause = _PAUSES_S[min(self._failures, len(_PAUSES_S) - 1)]
        self._failures += 1
        earliest = self._attempts[0] + _WINDOW_S if len(self._attempts) == ATTEMPTS_A_MINUTE else now
        return max(now + pause, earliest) + _jitter() * pause / 2
