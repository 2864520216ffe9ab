"""A job that holds a GPU and does not use it."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted, duration
from nodetide_schemas.limits import MAX_GPUS_PER_NODE
from nodetide_schemas.record import Share
from nodetide_schemas.settings.detect import RuleSettings, Window


class JobGpuIdleSettings(RuleSettings, frozen=True):
    """A job that holds a GPU without using it."""

    window: Window = 900.0
    util: Share = 0.05
    """A GPU is idle below this utilisation."""


class JobGpuIdle(JobRule[JobGpuIdleSettings]):
    name = "job_gpu_idle"
    advice = "Check that the program was built for GPUs and uses all that it is given, or ask for fewer."
    defaults = JobGpuIdleSettings()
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
        return [part.node.name for part in job.parts for _ in range(self._count_idle(part))]

    def _count_idle(self, part: JobPart) -> int:
        gpus, node = part.gpus, part.node
        utils = [gpu.util for gpu in gpus.named]
        # Count GPUs that cannot be identified only if the node has all of its GPUs. A lost one is not the job's fault.
        if (
            gpus.unnamed
            and node.sample
            and node.scheduled
            and len(node.sample.gpus or ()) >= (node.scheduled.gpus or 0)
        ):
            utils += [gpus.unnamed_util] * min(gpus.unnamed, MAX_GPUS_PER_NODE)
        return sum(util is not None and util < self.limits.util for util in utils)
