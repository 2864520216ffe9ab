"""A job that holds many cores and runs on one."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.wording import counted
from nodetide_schemas.settings import detect

_ONE_BUSY_CORE = 0.5


class JobSerial(JobRule[detect.JobSerial]):
    name = "job_serial"
    advice = "Ask for one CPU, or turn on the program's threads or start it with its MPI launcher."
    hidden_by_startup = True

    def check(self, job: JobFacts) -> bool | None:
        used, cpus, limits = job.cpus_used, job.cpus, self.limits
        if used is None or not cpus or used < _ONE_BUSY_CORE:
            return None  # a job that pauses shows neither way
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
