"""A GPU that spins: full utilisation at low, flat power."""

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.wording import counted
from nodetide_consumers.live.joined import JobPart
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings import detect


class JobGpuHung(JobRule[detect.JobGpuHung]):
    name = "job_gpu_hung"
    advice = "Look for a rank that died or a collective that timed out, and restart the job from a checkpoint."

    def check(self, job: JobFacts) -> bool | None:
        if not job.has_gpus:
            return False
        if job.gpus is None:
            return None
        # Each GPU's power is compared with where it settled, so that slow swings count too.
        settled: dict[str, float] = job.notes.get(self.name, {})
        now_settled, flat = {}, False
        for _, gpu, power in self._spinning(job):
            level = settled.get(gpu.uuid, power)
            is_flat = abs(power - level) <= self.limits.power_swing
            now_settled[gpu.uuid] = level if is_flat else power
            flat = flat or is_flat
        job.notes[self.name] = now_settled
        return flat

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return None if job.gpus is None else bool(self._spinning(job))

    def describe(self, job: JobFacts) -> Symptom:
        spinning = self._spinning(job)
        _, gpu, power = spinning[0]
        what = f"seems hung, with {counted(len(spinning), 'GPU')} fully busy at a flat {power:.0%} of the power limit"
        evidence = {
            "gpus_hung": len(spinning),
            "util": gpu.util,
            "power_w": gpu.power_w,
            "power_limit_w": gpu.power_limit_w,
        }
        return Symptom(what, evidence, [part.node.name for part, _, _ in spinning])

    def _spinning(self, job: JobFacts) -> list[tuple[JobPart, Gpu, float]]:
        """Return the busy GPUs that draw little, each with its share of its power limit."""
        found = []
        for part, held in job.gpus or ():
            gpu = held.device
            if gpu is None or gpu.power_w is None or not gpu.power_limit_w or (held.util or 0) < self.limits.util:
                continue
            slowed = any(reason != "power_cap" for reason in gpu.throttled or ())
            if gpu.power_w < self.limits.power * gpu.power_limit_w and not slowed:
                found.append((part, gpu, gpu.power_w / gpu.power_limit_w))
        return found
