"""A job whose memory grows steadily towards its limit."""

from math import inf

from nodetide_consumers.detect.climb import Climb, Growth
from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import duration, size
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.record import Amount
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

# Above this share of the limit, growth is reported even in a young job that may only be loading its data.
_TOO_FULL = 0.88
# A job that was sized to fit stops short of this share, so a leak that passes it is all but sure to be killed.
_NEARLY_FULL = 0.92
_SOON_S = 3600.0


class JobMemoryGrowingSettings(RuleSettings, frozen=True):
    """A job whose memory grows steadily, and will reach its limit before its time is up."""

    severity: Severity = "critical"
    window: Window = 300.0
    horizon: Amount = 86_400.0
    """Growth is reported once the limit is at most this many seconds away."""
    warm_up: Amount = 2400.0
    """Seconds for which a job may climb from its very start, as while it loads data, unless it nears the limit."""


class JobMemoryGrowing(JobRule[JobMemoryGrowingSettings]):
    name = "job_memory_growing"
    advice = "Save a checkpoint before the limit is reached, then look for a leak or ask for more memory."
    defaults = JobMemoryGrowingSettings()

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self.wait = 0.0  # a climb has lasted a window by the time that it is seen

    def check(self, job: JobFacts) -> bool | None:
        share = job.mem_share
        if share is None or not job.whole:
            return None
        climb: Climb | None = job.notes.get(self.name)
        if climb is None or climb.first_seen < job.seen_since:
            climb = job.notes[self.name] = Climb(
                job.now, share, self.limits.window, has_past=job.seen_since > job.started
            )
        climb.add(job.now, share)
        growth = climb.growth
        if growth is None or (self._may_be_loading(job, growth) and share < _TOO_FULL):
            return False
        return _seconds_left(job, growth) <= min(self.limits.horizon, _wall_time_left(job))

    def persists(self, job: JobFacts, finding: Finding) -> bool | None:
        climb: Climb | None = job.notes.get(self.name)
        if climb is None or job.mem_share is None or not job.whole:
            return None
        if climb.growth is None and climb.first_seen > finding.opened - self.limits.window * 1000:
            # This replica took the finding over, and has yet to see a climb. Only a fall shows that it has ended.
            return None if (job.fullest.measured.mem or 0) >= finding.evidence.get("mem", 0) else False
        return climb.growth is not None

    def describe(self, job: JobFacts) -> Symptom:
        climb, part = job.notes[self.name], job.fullest
        growth, limit = climb.growth, memory_limit(part)
        left, rate = _seconds_left(job, growth), growth.rate * limit
        what = (
            f"gains {size(rate * 3600)} of memory an hour on {part.node.name}, "
            f"and will be killed at its {size(limit)} limit in about {duration(left)}"
        )
        evidence = {"mem": part.measured.mem, "mem_limit": limit, "growth_rate": rate, "seconds_left": left}
        is_sure = growth.share >= _NEARLY_FULL and not self._may_be_loading(job, growth)
        at_most: Severity = "critical" if is_sure and left <= _SOON_S else "warning"
        return Symptom(what, evidence, job.fullest_nodes, at_most=at_most)

    def _may_be_loading(self, job: JobFacts, growth: Growth) -> bool:
        """A job that was first seen late, as after a restart, may be partway through a cycle. It gets as long."""
        climb: Climb = job.notes[self.name]
        return growth.seen - climb.first_seen < self.limits.warm_up * 1000 and not growth.is_new_phase


def _seconds_left(job: JobFacts, growth: Growth) -> float:
    return max(0.0, 1 - (job.mem_share or 0)) / growth.rate


def _wall_time_left(job: JobFacts) -> float:
    scheduled = job.live.scheduled
    if scheduled is None or scheduled.time_limit is None:
        return inf
    return scheduled.time_limit - job.seconds_run
