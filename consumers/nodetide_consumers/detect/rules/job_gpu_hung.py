"""A GPU that spins: full utilisation at low, flat power, while no data moves."""

from typing import NamedTuple

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.traffic import node_traffic, own_traffic, rate
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.sample import SOURCE_OK, Gpu
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

# A kernel that spins on a flag uses no tensor core, and next to no memory bandwidth.
_LEAST_ACTIVITY = 0.02
_TRAFFIC_SOURCES = ("network", "infiniband", "lustre", "nfs")


class _Level(NamedTuple):
    power: float
    ts: int
    is_flat: bool


class JobGpuHungSettings(RuleSettings, frozen=True):
    """A GPU at full utilisation and low, flat power while no data moves, as when a collective hangs."""

    window: Window = 600.0
    util: Share = 0.95
    """Utilisation is at least this."""
    power: Share = 0.4
    """Power is under this share of the GPU's limit."""
    power_swing: Share = 0.01
    """Power moves by no more than this share of the limit."""
    io_rate: Amount = 1e5
    """The job is alive if it moves this many bytes a second on any node, to a disk, a file system or InfiniBand."""
    node_rate: Amount = 1e6
    """Or if one of its nodes moves this many in any way. That includes Ethernet, and the traffic of other jobs."""


class JobGpuHung(JobRule[JobGpuHungSettings]):
    name = "job_gpu_hung"
    advice = "Look for a rank that died or a collective that timed out, and restart the job from a checkpoint."
    defaults = JobGpuHungSettings()

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        # Data that moves must start the wait again, which a brief absence of the symptom does not do.
        self._quiet_ms = self.limits.window * 1000 / 4
        self.wait = self.limits.window * 3 / 4

    def check(self, job: JobFacts) -> bool | None:
        if not job.has_gpus:
            return False
        if job.gpus is None:
            return None
        spinning = self._spinning(job)
        before, moved_at = job.notes.pop(self.name, ({}, job.now))
        if not spinning:
            return False
        levels = {
            gpu.uuid: self._follow(before.get(gpu.uuid), power, part.node.sample.ts if part.node.sample else 0)
            for part, gpu, power in spinning
        }
        if not self._is_still(job):
            moved_at = job.now
        job.notes[self.name] = levels, moved_at
        is_flat = 2 * sum(level.is_flat for level in levels.values()) > len(levels)
        return is_flat and bool(job.now - moved_at >= self._quiet_ms)

    def _is_still(self, job: JobFacts) -> bool:
        """Healthy jobs can keep a GPU at a flat, low power for days, so only measured silence shows a hang."""
        for part in job.parts:
            sample = part.node.sample
            ethernet = rate(sample.net) if sample else None
            if sample is None or (ethernet is None and rate(sample.infiniband) is None):
                return False
            if _is_at_work(part, self.limits):
                return False
            if sample.sources and any(sample.sources.get(name, SOURCE_OK) != SOURCE_OK for name in _TRAFFIC_SOURCES):
                return False
            if (
                own_traffic(part) >= self.limits.io_rate
                or max(node_traffic(part), ethernet or 0) >= self.limits.node_rate
            ):
                return False
        return True

    def _follow(self, level: _Level | None, power: float, ts: int) -> _Level:
        """Compare power with the level at which it settled, and not with the last sample, so that slow swings show."""
        if level is None:
            return _Level(power, ts, is_flat=False)
        if ts == level.ts:  # no new sample since the last evaluation
            return level
        is_flat = abs(power - level.power) <= self.limits.power_swing
        return _Level(level.power if is_flat else power, ts, is_flat)

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return None if job.gpus is None else bool(self._spinning(job)) and self._is_still(job)

    def describe(self, job: JobFacts) -> Symptom:
        spinning = self._spinning(job)
        _, gpu, power = spinning[0]
        what = (
            f"seems hung: it moves no data, with {counted(len(spinning), 'GPU')} "
            f"fully busy at a flat {power:.0%} of the power limit"
        )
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


def _is_at_work(part: JobPart, limits: JobGpuHungSettings) -> bool:
    """Where the card or the agent can tell, look for work that no counter of the node shows."""
    look = part.inside
    if look and (look.file_read_rate or 0) + (look.file_write_rate or 0) >= limits.io_rate:
        return True
    return any(
        (gpu.tensor_activity or 0) >= _LEAST_ACTIVITY
        or (gpu.mem_activity or 0) >= _LEAST_ACTIVITY
        or (gpu.nvlink_rate or 0) >= limits.node_rate
        for held in part.gpus.named
        if (gpu := held.device)
    )
