"""Times a symptom against its rule's window, in constant memory."""

_ABSENT_SHARE = 0.1
_UNKNOWN_SHARE = 0.5


class SymptomTimer:
    """How long a symptom has lasted.

    A blip, a pause or a gap in the samples does not restart the wait: the symptom may be absent for a tenth of the
    time, and unknown for half of it.
    """

    __slots__ = ("_absence_left", "_unknown_left", "_wait", "lasted")

    def __init__(self, wait: float, head_start: float = 0.0) -> None:
        self._wait = wait
        self._absence_left = wait * _ABSENT_SHARE
        self._unknown_left = wait * _UNKNOWN_SHARE - head_start
        self.lasted = head_start

    def step(self, present: bool | None, seconds: float) -> bool:
        """Record one evaluation's verdict. Return False if the symptom has been absent or unknown for too long."""
        self.lasted += seconds
        if present:
            self._absence_left = min(self._wait * _ABSENT_SHARE, self._absence_left + seconds * _ABSENT_SHARE)
            return True
        if present is None:
            self._unknown_left -= seconds
            return self._unknown_left >= 0
        self._absence_left -= seconds
        return self._absence_left >= 0
