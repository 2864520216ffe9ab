"""A stretch of time in which something that a job holds is used too little on average, in constant memory."""

from math import exp

from nodetide_consumers.detect.facts import JobFacts

# A job often ends with serial work, such as gathering results. A stretch under this share of its life may be that.
_TAIL = 0.25
_WINDOWS_THAT_ARE_NO_TAIL = 12
# Use has to recover to this many times the threshold before a finding lapses.
_RECOVERED = 1.5
# Recent use is a mean over about this share of the window.
_RECENT = 0.25


class Shortfall:
    """It begins when use falls below a threshold, and ends once the mean since then is back above it.

    This is a cumulative sum (CUSUM) test: a burst of work ends the stretch only if it makes up for the time before it.
    """

    __slots__ = ("_at", "_threshold", "_used_s", "_window", "held", "latest", "recent", "seconds")

    def __init__(self, now: int, share: float, threshold: float, window: float, held: float = 1) -> None:
        self._at, self._threshold, self._window = now, threshold, window
        self.held = held
        """How many CPUs or GPUs the shares are of."""
        self._used_s = self.seconds = 0.0
        self.latest = self.recent = share

    def backdate(self, seconds: float, mean: float) -> None:
        """Count a past that was not watched, if it fell short too."""
        if mean < self._threshold:
            self.seconds, self._used_s = seconds, mean * seconds

    def add(self, now: int, share: float) -> bool:
        """Record the share that is in use, and return whether the stretch goes on."""
        # After a gap, such as a suspension, one reading must not speak for all of the time that was missed.
        elapsed = min((now - self._at) / 1000, self._window * _RECENT)
        self._at, self.latest = now, share
        self.seconds += elapsed
        self._used_s += share * elapsed
        self.recent += (share - self.recent) * (1 - exp(-elapsed / (self._window * _RECENT)) if elapsed > 0 else 0)
        return self.mean < self._threshold

    @property
    def mean(self) -> float:
        return self._used_s / self.seconds if self.seconds else self.latest

    @property
    def unused_hours(self) -> float:
        return self.held * (self.seconds - self._used_s) / 3600

    @property
    def is_current(self) -> bool:
        return min(self.latest, self.recent) < self._threshold * _RECOVERED

    def is_waste(self, job: JobFacts) -> bool:
        """Return whether it still goes on, and is too long to be the job's start-up or tail."""
        least = max(self._window, min(_TAIL * job.seconds_run, _WINDOWS_THAT_ARE_NO_TAIL * self._window))
        return self.seconds >= least and max(self.latest, self.recent) < self._threshold

    def was_waste(self, job: JobFacts) -> bool:
        """Return whether it took up most of a job that has ended. No work can follow, so a short one counts too."""
        return job.ran_its_course and self.seconds >= max(self._window * _RECENT, (1 - _TAIL) * job.seconds_run)
