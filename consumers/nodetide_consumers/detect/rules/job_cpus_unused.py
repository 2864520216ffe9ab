"""A job that leaves most of its CPUs unused: `job_serial` if it runs on one, and else `job_cpus_unused`."""

from typing import TypeVar

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.shortfall import Shortfall
from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

_ONE_BUSY_CORE = 0.5
_BETTER_EXPLAINED = ("job_idle", "job_stalled", "job_threads_blocked", "job_threads_pinned")


class JobCpusUnusedSettings(RuleSettings, frozen=True):
    """A job that uses a small part of its CPUs on average. Jobs with GPUs are left out."""

    window: Window = 5400.0
    min_cpus: Amount = 4.0
    """Smaller jobs are left out."""
    efficiency: Share = 0.33
    """Its mean CPU efficiency must be under this. One thread on each hyperthreaded core gives 0.5."""
    cpu_hours: Amount = 24.0
    """The finding is `info` until its jobs have left this many CPU hours unused."""


class JobSerialSettings(JobCpusUnusedSettings, frozen=True):
    """Serial code on many cores. Jobs with GPUs are left out."""

    window: Window = 3600.0
    efficiency: Share = 0.6
    """Its mean CPU efficiency must be under this."""
    cpus_used: Amount = 1.25
    """It is serial while it keeps no more CPUs than this busy on average."""


SettingsT = TypeVar("SettingsT", bound=JobCpusUnusedSettings)


class _UnusedCpus(JobRule[SettingsT]):
    by_name = True
    remark = ""

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        # The shortfall covers the window, and CPU time is cumulative, so a replay need not go back.
        self.wait = self.lookback = 0.0

    def check(self, job: JobFacts) -> bool | None:
        used, cpus = job.cpus_used, job.cpus
        if used is None or not cpus:
            return None
        if cpus < self.limits.min_cpus or job.has_gpus:
            return False
        threshold = self._threshold(cpus)
        shortfall: Shortfall | None = job.notes.get(self.name)
        if shortfall is None:
            if used >= threshold * cpus:
                return False
            shortfall = job.notes[self.name] = Shortfall(job.now, used / cpus, threshold, self.limits.window, cpus)
            if job.cpu_s is not None and (ran := job.seconds_run) > 0:
                shortfall.backdate(ran, job.cpu_s / cpus / ran)
        if not shortfall.add(job.now, used / cpus):
            del job.notes[self.name]
            return False
        return shortfall.is_waste(job) and self._fits(shortfall)

    def check_at_end(self, job: JobFacts) -> bool:
        shortfall: Shortfall | None = job.notes.get(self.name)
        return shortfall is not None and shortfall.was_waste(job) and self._fits(shortfall)

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        shortfall: Shortfall | None = job.notes.get(self.name)
        return None if job.cpus_used is None else shortfall is not None and shortfall.is_current

    def describe(self, job: JobFacts) -> Symptom:
        shortfall: Shortfall = job.notes[self.name]
        cpus, share = shortfall.held, shortfall.mean
        unused = shortfall.unused_hours
        what = f"has kept only {share * cpus:.1f} of its {counted(cpus, 'CPU')} busy for {duration(shortfall.seconds)}"
        evidence = {"cpus": cpus, "cpus_used": share * cpus, "efficiency": share, "unused_cpu_hours": unused}
        return Symptom(what + self.remark, evidence, waste=ratio(unused, self.limits.cpu_hours))

    def _threshold(self, cpus: float) -> float:
        return self.limits.efficiency

    def _fits(self, shortfall: Shortfall) -> bool:
        return True


class JobSerial(_UnusedCpus[JobSerialSettings]):
    name = "job_serial"
    advice = "Ask for one CPU, or turn on the program's threads or start it with its MPI launcher."
    defaults = JobSerialSettings()
    yields_to = (*_BETTER_EXPLAINED, "job_cpus_unused")
    remark = ", as serial code does"

    def _threshold(self, cpus: float) -> float:
        return min(self.limits.efficiency, self.limits.cpus_used / cpus)

    def _fits(self, shortfall: Shortfall) -> bool:
        return min(shortfall.mean, shortfall.recent) * shortfall.held >= _ONE_BUSY_CORE


class JobCpusUnused(_UnusedCpus[JobCpusUnusedSettings]):
    name = "job_cpus_unused"
    advice = "Ask for fewer CPUs, or look for what the program waits for, such as its files or a serial stage."
    defaults = JobCpusUnusedSettings()
    yields_to = (*_BETTER_EXPLAINED, "job_node_lagging", "job_serial")
