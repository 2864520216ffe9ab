"""A job that holds many cores and runs on one."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.wording import counted
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.settings.detect import RuleSettings, Window

_ONE_BUSY_CORE = 0.5


class JobSerialSettings(RuleSettings, frozen=True):
    """Serial code on many cores. Jobs with GPUs are left out."""

    window: Window = 900.0
    min_cpus: Amount = 4.0
    """Smaller jobs are left out."""
    cpus_used: Amount = 1.25
    """It is serial while it keeps no more CPUs than this busy."""
    efficiency: Share = 0.6
    """Its CPU efficiency must also be under this."""


class JobSerial(JobRule[JobSerialSettings]):
    name = "job_serial"
    advice = "Ask for one CPU, or turn on the program's threads or start it with its MPI launcher."
    defaults = JobSerialSettings()
    hidden_by_startup = True

    def check(self, job: JobFacts) -> bool | None:
        used, cpus, limits = job.cpus_used, job.cpus, self.limits
        if used is None or not cpus or used < _ONE_BUSY_CORE:
            return None  # while a job pauses, there is no telling whether it is serial
        return (
            used <= limits.cpus_used
            and cpus >= limits.min_cpus
            and used < limits.efficiency * cpus
            and not job.has_gpus
        )

    def describe(self, job: JobFacts) -> Symptom:
        used, cpus = job.cpus_used or 0, job.cpus or 1
        what = f"keeps only {used:.1f} of its {counted(cpus, 'CPU')} busy, as serial code does"
        return Symptom(what, {"cpus": cpus, "cpus_used": used, "efficiency": used / cpus})
