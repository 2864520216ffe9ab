"""A GPU whose count of uncorrected errors has risen. A count that was already there is not news."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.gpu_users import gpu_names, jobs_on
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings import detect

# The finding stands until the GPU is reset, or has been sound for this long.
_RECENT_MS = 24 * 3_600_000


class NodeGpuErrors(NodeRule[detect.NodeGpuErrors]):
    name = "node_gpu_errors"
    advice = "Drain the node and reset or replace the GPU, and do not trust what the jobs on it computed."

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
        return bool(self._failing(node))

    def persists(self, node: NodeFacts, finding: Finding) -> bool | None:
        gpus = (node.sample and node.sample.gpus) or ()
        return (node.now - finding.opened < _RECENT_MS and any(gpu.errors for gpu in gpus)) or self.check(node)

    def describe(self, node: NodeFacts) -> Symptom:
        gpus = self._failing(node)
        errors = sum(gpu.errors or 0 for gpu in gpus)
        what = f"reports {counted(errors, 'uncorrected error')} on {gpu_names(gpus)}"
        return Symptom(what, {"errors": errors, "gpus_failing": len(gpus)}, jobs=jobs_on(node, gpus))

    def _failing(self, node: NodeFacts) -> list[Gpu]:
        counts = node.notes[self.name]
        gpus = (node.sample and node.sample.gpus) or ()
        return [gpu for gpu in gpus if gpu.uuid in counts and node.now - counts[gpu.uuid][1] < _RECENT_MS]
