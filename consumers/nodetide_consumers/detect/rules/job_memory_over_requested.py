"""A job that has ended without ever needing most of the memory that it held."""

from dataclasses import dataclass

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.model.measures import mem_needed
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import size
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.record import Bytes, Share
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window


class JobMemoryOverRequestedSettings(RuleSettings, frozen=True):
    """A job that has ended, and asked for far more memory than it used. It must have run for `window`."""

    severity: Severity = "info"
    window: Window = 1800.0
    share: Share = 0.35
    """Its peak is under this share of what it held."""
    min_unused: Bytes = 4 * 2**30
    """Less unused memory than this is not worth a finding."""


@dataclass(slots=True)
class _Need:
    held: int
    seen_since: int
    peak: float = 0.0
    """The highest share that the job may have needed."""


class JobMemoryOverRequested(JobRule[JobMemoryOverRequestedSettings]):
    name = "job_memory_over_requested"
    advice = "Ask for less memory next time, and the job will start sooner: `nodetide job` says how much is safe."
    defaults = JobMemoryOverRequestedSettings()
    yields_to = ("job_idle", "job_stalled", "job_memory_growing")
    by_name = True

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self._array_peaks: dict[str, float] = {}
        """The tasks of an array share one request, so the hungriest decides what was needed."""
        self._unfinished: set[str] = set()

    def check(self, job: JobFacts) -> bool | None:
        """Only follow the peak. What a running job will need later is unknown."""
        if job.mem is not None and job.mem_held:
            need: _Need | None = job.notes.get(self.name)
            if need is None:
                need = job.notes[self.name] = _Need(job.mem_held, job.started)
            if need.seen_since != job.seen_since:
                need.seen_since, need.peak = job.seen_since, max(need.peak, _unseen_peak(job))
            if need.peak < self.limits.share:
                need.peak = max(need.peak, _share_needed(job, job.mem_held))
        return False

    def check_at_end(self, job: JobFacts) -> bool:
        need: _Need | None = job.notes.get(self.name)
        if need is None:
            return False
        scheduled = job.live.scheduled
        if scheduled and scheduled.mem_peak:
            need.peak = max(need.peak, scheduled.mem_peak / need.held)
        if scheduled and scheduled.state == "out_of_memory":
            need.peak = 1.0
        if job.is_task and job.schedule is not None:
            self._add_to_array(job, job.schedule)
            if job.subject in job.schedule.unfinished_arrays:
                return False
        peak = self._peak(job)
        is_telling = job.ran_its_course and job.age >= self.limits.window
        return is_telling and peak < self.limits.share and (1 - peak) * need.held >= self.limits.min_unused

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return False

    def describe(self, job: JobFacts) -> Symptom:
        peak, held = self._peak(job), job.notes[self.name].held
        what = f"used at most {peak:.0%} of the {size(held)} of memory that it held"
        return Symptom(what, {"mem": job.mem, "mem_held": held, "peak_share": peak})

    def _peak(self, job: JobFacts) -> float:
        need: _Need = job.notes[self.name]
        return max(need.peak, self._array_peaks.get(job.subject, 0.0))

    def _add_to_array(self, job: JobFacts, schedule: Schedule) -> None:
        if schedule.unfinished_arrays is not self._unfinished:
            # Keep the arrays that were unfinished the last time, since their last tasks may be ending now.
            self._array_peaks = {array: peak for array, peak in self._array_peaks.items() if array in self._unfinished}
            self._unfinished = schedule.unfinished_arrays
        self._array_peaks[job.subject] = self._peak(job)


def _share_needed(job: JobFacts, held: int) -> float:
    """Memory is asked for by node, so the fullest decides. The job needs what is in swap too."""
    if not any(part.measured.mem_swap for part in job.parts):
        return job.mem_share or (job.mem or 0) / held
    needs = [(mem_needed(part.measured) or 0, memory_limit(part)) for part in job.parts]
    return max((need / limit for need, limit in needs if limit), default=sum(need for need, _ in needs) / held)


def _unseen_peak(job: JobFacts) -> float:
    """Return the most that a job can have needed while it was not watched, as before the detector started."""
    peaks = [(part.measured.mem_kernel_peak, memory_limit(part)) for part in job.parts]
    return max(peak / limit if peak is not None and limit else 1.0 for peak, limit in peaks)
