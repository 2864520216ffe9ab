"""A job whose memory grows steadily towards its limit."""

from math import inf

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.trend import Trend
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import duration, size
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.record import Amount
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

# A rise of less than this share of the limit in one window may be noise.
_LEAST_RISE = 0.02
# The pace is the rise in the window's second half divided by that in its first. Above the even pace, any slowing may
# be noise. Below the fading pace, the climb is ending.
_EVEN_PACE, _FADING_PACE = 0.9, 0.55
# Above this share of the limit, growth is reported even in a young job that may only be loading its data.
_TOO_FULL = 0.88
# A job whose memory has stayed flat at or above this share has finished loading, so later growth is suspect.
_FILLED = 0.15


class JobMemoryGrowingSettings(RuleSettings, frozen=True):
    """A job whose memory grows steadily, and will reach its limit before its time is up."""

    severity: Severity = "critical"
    window: Window = 1200.0
    horizon: Amount = 14_400.0
    """Growth is reported once the limit is at most this many seconds away."""
    warm_up: Amount = 2400.0
    """Seconds for which a job may climb from its very start, as while it loads data, unless it nears the limit."""


class JobMemoryGrowing(JobRule[JobMemoryGrowingSettings]):
    name = "job_memory_growing"
    advice = "Save a checkpoint before the limit is reached, then look for a leak or ask for more memory."
    defaults = JobMemoryGrowingSettings()

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self.wait = 0.0  # the trend already covers a whole window

    def check(self, job: JobFacts) -> bool | None:
        if job.mem_share is None or not job.whole:
            return None
        trend = job.notes.get(self.name)
        if trend is None:
            trend = job.notes[self.name] = Trend(self.limits.window)
        trend.add(job.now, job.mem_share)
        rates = trend.rates
        if rates is None:
            return None
        if rates[-1] <= 0 or not self._is_steady(rates) or self._levels_off(job) or self._is_filling(job):
            return False
        return self._seconds_left(job) <= min(self.limits.horizon, _wall_time_left(job))

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        trend = job.notes.get(self.name)
        if trend is None or trend.rates is None or not job.whole:
            return None
        return sum(trend.rates) > 0 and self._seconds_left(job) <= 2 * self.limits.horizon

    def describe(self, job: JobFacts) -> Symptom:
        part, left = job.fullest, self._seconds_left(job)
        limit = memory_limit(part)
        rate = self._rate(job) * limit
        what = (
            f"gains {size(rate * 3600)} of memory an hour on {part.node.name}, "
            f"and will be killed at its {size(limit)} limit in about {duration(left)}"
        )
        evidence = {"mem": part.measured.mem, "mem_limit": limit, "growth_rate": rate, "seconds_left": left}
        return Symptom(what, evidence, [part.node.name])

    def _is_steady(self, rates: list[float]) -> bool:
        """A leak may come in steps, but it rises in every quarter."""
        mean = sum(rates) / len(rates)
        return mean * self.limits.window >= _LEAST_RISE and min(rates) >= 0.25 * mean

    def _levels_off(self, job: JobFacts) -> bool:
        """Return whether the growth would end below the limit, if it kept slowing as it has been."""
        trend = job.notes[self.name]
        earlier, later = sum(trend.rates[:2]), sum(trend.rates[2:])
        pace = later / earlier
        if pace >= _EVEN_PACE:
            return False
        still_to_come = later * trend.part_seconds * pace / (1 - pace)  # the sum of a geometric series
        return pace < _FADING_PACE or (job.mem_share or 0) + still_to_come < 1

    def _is_filling(self, job: JobFacts) -> bool:
        """Return whether the job is young and has grown ever since it began, as one does while it loads its data."""
        share = job.mem_share or 0
        if job.notes[self.name].level >= _FILLED:
            return False
        return job.age < self.limits.warm_up and share < _TOO_FULL and share <= 1.1 * self._rate(job) * job.age + 0.05

    def _rate(self, job: JobFacts) -> float:
        rates: list[float] = job.notes[self.name].rates
        return sum(rates) / len(rates)

    def _seconds_left(self, job: JobFacts) -> float:
        return max(0.0, 1 - (job.mem_share or 0)) / self._rate(job)


def _wall_time_left(job: JobFacts) -> float:
    scheduled = job.live.scheduled
    if scheduled is None or scheduled.time_limit is None:
        return inf
    return scheduled.time_limit + (scheduled.time_suspended or 0) - job.age
