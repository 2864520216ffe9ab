"""A GPU whose count of uncorrected errors has risen. Errors from before the detector started are ignored."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.gpu_users import gpu_names, jobs_on
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings.detect import RuleSettings, Window

# The finding stands until the GPU is reset, or has had no new error for this long.
_RECENT_MS = 24 * 3_600_000


class NodeGpuErrorsSettings(RuleSettings, frozen=True):
    """A GPU with new uncorrected errors."""

    severity: Severity = "critical"
    window: Window = 0.0


class NodeGpuErrors(NodeRule[NodeGpuErrorsSettings]):
    name = "node_gpu_errors"
    advice = "Drain the node and reset or replace the GPU, and do not trust what the jobs on it computed."
    defaults = NodeGpuErrorsSettings()

    @property
    def _news_ms(self) -> float:
        """How recent a rise must be to open a finding. An older one would reopen it each time the node came back."""
        return (self.wait + 2 * self.settings.interval) * 1000

    def check(self, node: NodeFacts) -> bool | None:
        gpus = node.sample.gpus if node.sample else None
        if gpus is None:
            return None
        before: dict[str, tuple[int, int]] = node.notes.get(self.name, {})
        counts = node.notes[self.name] = {}  # each GPU's count, and when it last rose
        for gpu in gpus:
            if gpu.errors is not None:
                count, rose_at = before.get(gpu.uuid, (gpu.errors, 0))
                counts[gpu.uuid] = gpu.errors, node.now if gpu.errors > count else rose_at if gpu.errors else 0
            elif gpu.uuid in before:
                counts[gpu.uuid] = before[gpu.uuid]
        return bool(self._failing(node, self._news_ms))

    def persists(self, node: NodeFacts, finding: Finding) -> bool | None:
        if node.sample is None or node.sample.gpus is None:
            return None
        # A replica that took the finding over did not see the rise.
        is_young = node.now - finding.opened < _RECENT_MS
        return (is_young and any(gpu.errors for gpu in node.sample.gpus)) or bool(self._failing(node, _RECENT_MS))

    def describe(self, node: NodeFacts) -> Symptom:
        gpus = self._failing(node, self._news_ms)
        errors = sum(gpu.errors or 0 for gpu in gpus)
        what = f"reports {counted(errors, 'uncorrected error')} on {gpu_names(gpus)}"
        return Symptom(what, {"errors": errors, "gpus_failing": len(gpus)}, jobs=jobs_on(node, gpus))

    def _failing(self, node: NodeFacts, within_ms: float) -> list[Gpu]:
        counts = node.notes.get(self.name, {})
        gpus = (node.sample and node.sample.gpus) or ()
        return [gpu for gpu in gpus if gpu.uuid in counts and node.now - counts[gpu.uuid][1] < within_ms]
