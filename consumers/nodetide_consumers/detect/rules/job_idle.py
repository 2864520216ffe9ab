"""A job that does nothing: `job_idle` if it has never worked, and `job_stalled` if it has."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, LimitsT, Symptom
from nodetide_consumers.detect.traffic import own_traffic
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Amount
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

_WORKING_CPU, _WORKING_GPU = 0.5, 0.05
# Daemons and polling come in bursts, so on average they may take this many times the idle threshold.
_BACKGROUND = 3
_WORK = "job_idle.work"


class JobIdleSettings(RuleSettings, frozen=True):
    """A job that does nothing. `job_stalled` shares its thresholds."""

    window: Window = 900.0
    cpus_used: Amount = 0.1
    """It is idle below this many busy CPUs a node, unless it uses a GPU or moves data."""
    io_rate: Amount = 1e6
    """Bytes a second of disk, file system or InfiniBand traffic that count as work."""


class JobStalledSettings(RuleSettings, frozen=True):
    """A job that worked, and then went idle."""

    window: Window = 900.0
    worked: Amount = 120.0
    """CPU seconds for each of its CPUs that make a busy start."""


class _NotWorking(JobRule[LimitsT]):
    """What the two rules share. Each reads the other's thresholds, so that a job is never both idle and stalled."""

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self._idle, self._stalled = JobIdle.limits_in(settings), JobStalled.limits_in(settings)

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return _is_idle(job, self._idle)

    def _has_worked(self, job: JobFacts) -> bool:
        """Return whether the job has ever gained enough CPU time over what a background would add up to.

        CPU time is cumulative, so this mostly holds even if the detector started after the job did.
        """
        lowest: float | None = job.notes.get(_WORK, 0.0)
        if lowest is None:
            return True
        background = min(_BACKGROUND * self._idle.cpus_used, _WORKING_CPU) * len(job.parts)
        gain = (job.cpu_s or 0) - background * job.age
        has_worked = gain - lowest >= self._stalled.worked * (job.cpus or 0)
        job.notes[_WORK] = None if has_worked else min(lowest, gain)
        return has_worked

    def _is_idle_having(self, job: JobFacts, *, worked: bool) -> bool | None:
        if job.cpus_used is None or not job.cpus:
            return None
        return self._has_worked(job) == worked and _is_idle(job, self._idle)


class JobIdle(_NotWorking[JobIdleSettings]):
    name = "job_idle"
    advice = "Check that the job's program started, and cancel the job if nobody is using it."
    defaults = JobIdleSettings()
    yields_to = ("job_stalled", "job_threads_blocked")
    by_name = True

    def check(self, job: JobFacts) -> bool | None:
        return self._is_idle_having(job, worked=False)

    def describe(self, job: JobFacts) -> Symptom:
        what = f"is idle: it has used almost none of its {counted(job.cpus or 0, 'CPU')} for {duration(self.wait)}"
        return Symptom(what, {"cpus": job.cpus, "cpus_used": job.cpus_used, "cpu_s": job.cpu_s})


class JobStalled(_NotWorking[JobStalledSettings]):
    name = "job_stalled"
    advice = (
        "Look at the end of the job's output for a deadlock or a hung file system, and restart it from a checkpoint."
    )
    defaults = JobStalledSettings()
    yields_to = ("job_idle", "job_threads_blocked")

    def check(self, job: JobFacts) -> bool | None:
        return self._is_idle_having(job, worked=True)

    def describe(self, job: JobFacts) -> Symptom:
        what = (
            f"has stalled: after {duration(job.cpu_s or 0)} of CPU time it has done nothing for {duration(self.wait)}"
        )
        return Symptom(what, {"cpus": job.cpus, "cpus_used": job.cpus_used, "cpu_s": job.cpu_s})


def _is_idle(job: JobFacts, limits: JobIdleSettings) -> bool | None:
    if job.cpus_used is None or not job.cpus:
        return None
    if job.cpus_used >= limits.cpus_used * min(len(job.parts), job.cpus):
        return False
    # In a job on many nodes, one process that works is too little to show in the total.
    if any((part.measured.cpus_used or 0) >= max(_WORKING_CPU, limits.cpus_used) for part in job.parts):
        return False
    if job.has_gpus and any(map(_may_use_gpus, job.parts)):
        return False
    return sum(map(own_traffic, job.parts)) < limits.io_rate * len(job.parts)


def _may_use_gpus(part: JobPart) -> bool:
    gpus = part.gpus
    if gpus.unnamed and (gpus.unnamed_util or 0) >= _WORKING_GPU:
        return True
    return any(gpu.util is None or gpu.util >= _WORKING_GPU for gpu in gpus.named)
