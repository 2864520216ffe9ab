"""A job that holds CPUs and has never done much with them."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import detect

_WORKING_GPU = 0.05


class JobIdle(JobRule[detect.JobIdle]):
    name = "job_idle"
    advice = "Check that the job's program started, and cancel the job if nobody is using it."
    yields_to = ("job_stalled",)

    def check(self, job: JobFacts) -> bool | None:
        return is_idle(job, self.limits) and not has_worked(job, self.settings)

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return is_idle(job, self.limits)

    def describe(self, job: JobFacts) -> Symptom:
        what = f"is idle: it has used almost none of its {counted(job.cpus or 0, 'CPU')} for {duration(self.wait)}"
        return Symptom(what, {"cpus": job.cpus, "cpus_used": job.cpus_used, "cpu_s": job.cpu_s})


def is_idle(job: JobFacts, limits: detect.JobIdle) -> bool | None:
    if job.cpus_used is None or not job.cpus:
        return None
    if job.cpus_used >= limits.cpus_used * min(len(job.parts), job.cpus):
        return False
    if job.has_gpus and any(map(_may_use_gpus, job.parts)):
        return False
    return sum(map(_io_rate, job.parts)) < limits.io_rate * len(job.parts)


def has_worked(job: JobFacts, settings: detect.DetectSettings) -> bool:
    """CPU time is cumulative, so this holds however late the watching began."""
    return (job.cpu_s or 0) >= settings.job_stalled.worked * (job.cpus or 0)


def _may_use_gpus(part: JobPart) -> bool:
    gpus = part.gpus
    if gpus.unnamed and (gpus.unnamed_util or 0) >= _WORKING_GPU:
        return True
    return any(gpu.util is None or gpu.util >= _WORKING_GPU for gpu in gpus.named)


def _io_rate(part: JobPart) -> float:
    """Network file systems are measured by node, so their traffic is a job's only if it is alone there."""
    sample, kinds = part.node.sample, [part.measured.io]
    if sample is not None and len(sample.jobs or ()) == 1:
        kinds += [sample.lustre, sample.nfs]
    return sum((traffic.read_rate or 0) + (traffic.write_rate or 0) for traffic in kinds if traffic)
