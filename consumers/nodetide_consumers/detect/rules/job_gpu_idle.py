"""A job that holds a GPU and does not use it."""

from collections import Counter

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.live.gpus import whole_gpus
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import detect


class JobGpuIdle(JobRule[detect.JobGpuIdle]):
    name = "job_gpu_idle"
    advice = "Check that the program was built for GPUs and uses all that it is given, or ask for fewer."
    yields_to = ("job_idle", "job_stalled")

    def check(self, job: JobFacts) -> bool | None:
        if not job.has_gpus:
            return False
        return None if job.gpus is None else bool(self._idle(job))

    def describe(self, job: JobFacts) -> Symptom:
        idle, scheduled = self._idle(job), job.live.scheduled
        held = (scheduled and scheduled.gpus) or len(job.gpus or ())
        what = f"has left {len(idle)} of its {counted(held, 'GPU')} idle for {duration(self.wait)}"
        return Symptom(what, {"gpus": held, "gpus_idle": len(idle)}, idle)

    def _idle(self, job: JobFacts) -> list[str]:
        """Return the node of each idle GPU."""
        known = job.gpus or ()
        idle = [part.node.name for part, gpu in known if gpu.util is not None and gpu.util < self.limits.util]
        identified = Counter(part.node.name for part, _ in known)
        for part in job.parts:
            unidentified = ((part.allocation and part.allocation.gpus) or 0) - identified[part.node.name]
            # The scheduler did not say which they are, but they are idle if all that no job touches are.
            if unidentified > 0 and not (part.allocation and part.allocation.gpu_minors):
                idle += [part.node.name] * min(unidentified, self._untouched_and_idle(part.node.sample))
        return idle

    def _untouched_and_idle(self, sample: Sample | None) -> int:
        if sample is None:
            return 0
        touched = {gpu.uuid for job in sample.jobs or () for gpu in job.gpus or ()}
        utils = [gpu.util for gpu in whole_gpus(sample) if gpu.uuid not in touched]
        return len(utils) if all(util is not None and util < self.limits.util for util in utils) else 0
