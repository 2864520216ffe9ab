"""A job close to its memory limit on some node."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import size
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Share
from nodetide_schemas.settings.detect import RuleSettings

_RECOVERED_BY = 0.05


class JobMemoryNearLimitSettings(RuleSettings, frozen=True):
    """A job close to its memory limit on some node. Page cache is not counted."""

    share: Share = 0.9
    """The share of the limit."""


class JobMemoryNearLimit(JobRule[JobMemoryNearLimitSettings]):
    name = "job_memory_near_limit"
    advice = "Ask for more memory next time, and save a checkpoint now if the job can."
    defaults = JobMemoryNearLimitSettings()

    def check(self, job: JobFacts) -> bool | None:
        # One node near its limit is enough, even if the job's other nodes do not report.
        if job.mem_share is not None and job.mem_share > self.limits.share:
            return True
        return False if job.whole else None

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return (job.mem_share or 0) > self.limits.share - _RECOVERED_BY or self.check(job)

    def describe(self, job: JobFacts) -> Symptom:
        part = job.fullest
        limit = memory_limit(part)
        what = f"uses {job.mem_share:.0%} of its {size(limit)} memory limit on {part.node.name}"
        return Symptom(what, {"mem": part.measured.mem, "mem_limit": limit, "share": job.mem_share}, job.fullest_nodes)
