"""A job that worked, and then stopped without ending."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.rules.job_idle import has_worked, is_idle
from nodetide_consumers.wording import duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import detect


class JobStalled(JobRule[detect.JobStalled]):
    name = "job_stalled"
    advice = (
        "Look at the end of the job's output for a deadlock or a hung file system, and restart it from a checkpoint."
    )
    yields_to = ("job_idle",)

    def check(self, job: JobFacts) -> bool | None:
        return is_idle(job, self.settings.job_idle) and has_worked(job, self.settings)

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return is_idle(job, self.settings.job_idle)

    def describe(self, job: JobFacts) -> Symptom:
        what = (
            f"has stalled: after {duration(job.cpu_s or 0)} of CPU time it has done nothing for {duration(self.wait)}"
        )
        return Symptom(what, {"cpus": job.cpus, "cpus_used": job.cpus_used, "cpu_s": job.cpu_s})
