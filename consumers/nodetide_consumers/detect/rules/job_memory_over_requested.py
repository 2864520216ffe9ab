"""A job that holds far more memory than it has ever used."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.measures import mem_needed
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import size
from nodetide_schemas.findings import Severity
from nodetide_schemas.record import Bytes, Share
from nodetide_schemas.settings.detect import RuleSettings, Window


class JobMemoryOverRequestedSettings(RuleSettings, frozen=True):
    """A job that asked for far more memory than it has used."""

    severity: Severity = "info"
    window: Window = 1800.0
    share: Share = 0.35
    """Its peak is under this share of what it holds."""
    min_unused: Bytes = 4 * 2**30
    """Less unused memory than this is not worth a finding."""


class JobMemoryOverRequested(JobRule[JobMemoryOverRequestedSettings]):
    name = "job_memory_over_requested"
    advice = "Ask for about a fifth more memory than the peak next time, and the job will start sooner."
    defaults = JobMemoryOverRequestedSettings()
    yields_to = ("job_idle", "job_stalled", "job_memory_growing")

    def check(self, job: JobFacts) -> bool | None:
        if job.mem is None or not job.mem_held:
            return None
        # Memory is asked for by node, so the fullest node decides what was needed.
        share = job.mem_share or job.mem / job.mem_held
        if any(part.measured.mem_swap for part in job.parts):
            share = _share_with_swap(job, job.mem_held)
        peak: float = job.notes.get(self.name, 0.0)
        if share > peak:
            peak = job.notes[self.name] = share
        return peak < self.limits.share and (1 - peak) * job.mem_held >= self.limits.min_unused

    def describe(self, job: JobFacts) -> Symptom:
        peak, held = job.notes.get(self.name, 0.0), job.mem_held or 0
        what = f"has used at most {peak:.0%} of the {size(held)} of memory that it holds"
        return Symptom(what, {"mem": job.mem, "mem_held": held, "peak_share": peak})


def _share_with_swap(job: JobFacts, held: int) -> float:
    """The job needs what has been swapped out too, though its memory limit does not count that."""
    needs = [(mem_needed(part.measured) or 0, memory_limit(part)) for part in job.parts]
    return max((need / limit for need, limit in needs if limit), default=sum(need for need, _ in needs) / held)
