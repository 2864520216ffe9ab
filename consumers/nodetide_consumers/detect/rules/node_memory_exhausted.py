"""A node that is out of memory, or thrashing."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.wording import size
from nodetide_schemas.findings import Severity
from nodetide_schemas.record import Amount, Share
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings.detect import RuleSettings, Window


class NodeMemoryExhaustedSettings(RuleSettings, frozen=True):
    """A node that is out of memory, or thrashing."""

    severity: Severity = "critical"
    window: Window = 120.0
    available: Share = 0.05
    """It is exhausted when less than this share of memory is available."""
    pressure: Share = 0.1
    """It is thrashing when all tasks wait for memory for this share of the time."""
    swap_rate: Amount = 10e6
    """Or when it swaps this many bytes a second both in and out."""


class NodeMemoryExhausted(NodeRule[NodeMemoryExhaustedSettings]):
    name = "node_memory_exhausted"
    advice = "Find the job or stray process that holds the memory, and have the scheduler enforce memory limits."
    defaults = NodeMemoryExhaustedSettings()
    together = True

    def check(self, node: NodeFacts) -> bool | None:
        sample = node.sample
        if sample is None or sample.mem_available is None or not sample.mem_total:
            return None
        return sample.mem_available < self.limits.available * sample.mem_total or self._is_thrashing(sample)

    def describe(self, node: NodeFacts) -> Symptom:
        sample = node.sample
        assert sample is not None
        state = "is thrashing" if self._is_thrashing(sample) else "is out of memory"
        evidence = {
            "mem_available": sample.mem_available,
            "mem_total": sample.mem_total,
            "mem_pressure": sample.pressure.mem_full if sample.pressure else None,
            "swap_in_rate": sample.swap.read_rate if sample.swap else None,
        }
        return Symptom(
            f"{state}, with {size(sample.mem_available or 0)} of {size(sample.mem_total or 0)} available", evidence
        )

    def _is_thrashing(self, sample: Sample) -> bool:
        pressure, swap = sample.pressure, sample.swap
        if pressure is not None and (pressure.mem_full or 0) >= self.limits.pressure:
            return True
        return swap is not None and min(swap.read_rate or 0, swap.write_rate or 0) >= self.limits.swap_rate
