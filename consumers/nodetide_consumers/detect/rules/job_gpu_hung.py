"""A GPU that spins: full utilisation at low, flat power."""

from typing import NamedTuple

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Share
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings.detect import RuleSettings, Window


class _Level(NamedTuple):
    power: float
    ts: int
    is_flat: bool


class JobGpuHungSettings(RuleSettings, frozen=True):
    """A GPU at full utilisation and low, flat power, as when a collective hangs."""

    window: Window = 600.0
    util: Share = 0.95
    """Utilisation is at least this."""
    power: Share = 0.4
    """Power is under this share of the GPU's limit."""
    power_swing: Share = 0.01
    """Power moves by no more than this share of the limit."""


class JobGpuHung(JobRule[JobGpuHungSettings]):
    name = "job_gpu_hung"
    advice = "Look for a rank that died or a collective that timed out, and restart the job from a checkpoint."
    defaults = JobGpuHungSettings()
    delay = 30.0  # it takes more than one sample to look flat

    def check(self, job: JobFacts) -> bool | None:
        if not job.has_gpus:
            return False
        if job.gpus is None:
            return None
        spinning = self._spinning(job)
        before: dict[str, _Level] = job.notes.pop(self.name, {})
        if not spinning:
            return False
        levels = job.notes[self.name] = {
            gpu.uuid: self._follow(before.get(gpu.uuid), power, part.node.sample.ts if part.node.sample else 0)
            for part, gpu, power in spinning
        }
        return 2 * sum(level.is_flat for level in levels.values()) > len(levels)

    def _follow(self, level: _Level | None, power: float, ts: int) -> _Level:
        """Compare power with the level at which it settled, and not with the last sample, so that slow swings show."""
        if level is None:
            return _Level(power, ts, is_flat=False)
        if ts == level.ts:  # no new sample since the last evaluation
            return level
        is_flat = abs(power - level.power) <= self.limits.power_swing
        return _Level(level.power if is_flat else power, ts, is_flat)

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
