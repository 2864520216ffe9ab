"""Waiting out a rule's window, in constant memory."""

_TOLERATED_SHARE = 0.1


class Hold:
    """How long a symptom has lasted. It may lapse for a tenth of the time, so a blip does not restart the wait."""

    __slots__ = ("_most_slack", "_slack", "lasted")

    def __init__(self, wait: float) -> None:
        self._slack = self._most_slack = wait * _TOLERATED_SHARE
        self.lasted = 0.0

    def step(self, present: bool | None, seconds: float) -> bool:
        """Take one evaluation, and return whether the wait goes on. Time in which nothing is known does not count."""
        if present is None:
            return True
        self.lasted += seconds
        self._slack = (
            min(self._most_slack, self._slack + seconds * _TOLERATED_SHARE) if present else self._slack - seconds
        )
        return self._slack >= 0
