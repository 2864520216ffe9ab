"""One node of a many-node job that stays far from all of the others.

The nodes of a parallel job do the same work, so they are each other's baseline. This follows Minder (arXiv 2411.01791).
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.rule import JobRule, Symptom
from nodetide_consumers.detect.rules.job_node_lagging import JobNodeLagging
from nodetide_consumers.detect.symptom_timer import SymptomTimer
from nodetide_consumers.detect.traffic import is_alone, rate
from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.model.joined import JobPart
from nodetide_consumers.model.present_use import memory_limit
from nodetide_consumers.wording import percent, size
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Amount, Count
from nodetide_schemas.settings.detect import DetectSettings, RuleSettings, Window

# Of two nodes that differ, either may be the odd one.
_FEWEST_NODES = 3


class _Signal(NamedTuple):
    key: str
    words: str
    read: Callable[[JobPart], float | None]
    least_gap: float
    """A smaller difference does not matter, however alike the other nodes are."""
    least_share: float = 0.0
    """Nor does one that is under this share of the others' value."""
    is_telling: bool = True
    """False for what often differs by design, as on a node that gathers results. It only adds to other evidence."""
    show: Callable[[float], str] = percent


def _cpu(part: JobPart) -> float | None:
    share = ratio(part.measured.cpus_used, part.cpus)
    return None if share is None else min(1.0, share)


def _gpu_util(part: JobPart) -> float | None:
    utils = [gpu.util for gpu in part.gpus.named if gpu.util is not None]
    return fmean(utils) if utils else None


def _gpu_power(part: JobPart) -> float | None:
    watts = [gpu.device.power_w for gpu in part.gpus.named if gpu.device and gpu.device.power_w is not None]
    return fmean(watts) if watts else None


def _of_node(name: str) -> Callable[[JobPart], float | None]:
    return lambda part: getattr(part.node.sample, name) if is_alone(part) else None


def _fabric(part: JobPart) -> float | None:
    return rate(part.node.sample.infiniband) if part.node.sample and is_alone(part) else None


def _memory(part: JobPart) -> float | None:
    return ratio(part.measured.mem, memory_limit(part))


_SIGNALS = (
    _Signal("cpu_efficiency", "CPU use", _cpu, 0.15),
    _Signal("gpu_util", "GPU use", _gpu_util, 0.2),
    _Signal("gpu_power_w", "GPU power", _gpu_power, 30, 0.25, show=lambda watts: f"{watts:.0f} W"),
    _Signal("cpu_system", "time in the kernel", _of_node("cpu_system"), 0.15),
    _Signal("cpu_iowait", "I/O wait", _of_node("cpu_iowait"), 0.15),
    _Signal("fabric_rate", "fabric traffic", _fabric, 1e7, 0.5, is_telling=False, show=lambda rate: f"{size(rate)}/s"),
    _Signal("mem_share", "memory", _memory, 0.15, is_telling=False),
)


class _Gap(NamedTuple):
    signal: _Signal
    node: str
    value: float
    usual: float


@dataclass(slots=True)
class _Suspect:
    node: str
    timer: SymptomTimer
    gaps: list[_Gap]
    checked: int


class JobNodeOddSettings(RuleSettings, frozen=True):
    """One node of a many-node job that stays far from the others, which are alike."""

    window: Window = 300.0
    min_nodes: Count = 4
    """Smaller jobs are left out."""
    spread: Amount = 3.0
    """It must be this many times as far from the median as any other node is."""


class JobNodeOdd(JobRule[JobNodeOddSettings]):
    name = "job_node_odd"
    advice = "Unless this node has a role of its own in the job, check its health, since the others may wait for it."
    defaults = JobNodeOddSettings()
    yields_to = ("job_node_lagging",)

    def __init__(self, settings: DetectSettings) -> None:
        super().__init__(settings)
        self._lagging = JobNodeLagging(settings)
        # The same node must stand out throughout, so the rule keeps a timer of its own for that node.
        self.wait = 0.0

    def check(self, job: JobFacts) -> bool | None:
        if not job.whole or len(job.parts) < max(_FEWEST_NODES, self.limits.min_nodes):
            return False if job.whole else None
        # A node that does far less on its CPUs is the other rule's to report.
        gaps = [] if self._lagging.limits.enabled and self._lagging.check(job) else self._gaps(job)
        suspect: _Suspect | None = job.notes.pop(self.name, None)
        if suspect is not None:
            own = [gap for gap in gaps if gap.node == suspect.node]
            if suspect.timer.step(bool(own), (job.now - suspect.checked) / 1000):
                suspect.gaps, suspect.checked = own, job.now
                job.notes[self.name] = suspect
                return bool(own) and suspect.timer.lasted >= self.limits.window
        if gaps:
            job.notes[self.name] = _Suspect(gaps[0].node, SymptomTimer(self.limits.window), [], job.now)
        return False

    def persists(self, job: JobFacts, _: Finding) -> bool | None:
        return self.name in job.notes if job.whole else None

    def describe(self, job: JobFacts) -> Symptom:
        suspect: _Suspect = job.notes[self.name]
        further = (self._gap(job, signal) for signal in _SIGNALS if not signal.is_telling)
        gaps = suspect.gaps + [gap for gap in further if gap and gap.node == suspect.node]
        told = (
            f"{gap.signal.words} is {gap.signal.show(gap.value)} against {gap.signal.show(gap.usual)}" for gap in gaps
        )
        what = f"differs on {suspect.node} from its other {len(job.parts) - 1} nodes: {', '.join(told)}"
        evidence: dict[str, float] = {"nodes": len(job.parts)}
        for gap in gaps:
            evidence |= {gap.signal.key: gap.value, f"median_{gap.signal.key}": gap.usual}
        # The first node often has work of its own, and one signal alone is weak evidence.
        is_weak = len(gaps) == 1 or suspect.node == job.node_names[0]
        return Symptom(what, evidence, [suspect.node], at_most="info" if is_weak else "critical")

    def _gaps(self, job: JobFacts) -> list[_Gap]:
        return [gap for signal in _SIGNALS if signal.is_telling and (gap := self._gap(job, signal))]

    def _gap(self, job: JobFacts, signal: _Signal) -> _Gap | None:
        """Return the node that is furthest from the median, if it alone is far from it."""
        values = []
        for part in job.parts:
            value = signal.read(part)
            if value is None:
                return None
            values.append(value)
        if max(values) - min(values) < signal.least_gap:
            return None
        usual = median(values)
        (next_furthest, _), (furthest, index) = sorted((abs(value - usual), at) for at, value in enumerate(values))[-2:]
        if furthest < max(signal.least_gap, signal.least_share * usual, self.limits.spread * next_furthest):
            return None
        return _Gap(signal, job.parts[index].node.name, values[index], usual)
