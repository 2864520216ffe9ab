"""A node with fewer GPUs than the scheduler expects, or than it lately had."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.model.gpus import whole_gpus
from nodetide_consumers.wording import counted
from nodetide_schemas.findings import Finding, Severity
from nodetide_schemas.sample import SOURCE_OK, Sample
from nodetide_schemas.settings.detect import RuleSettings, Window

# Where no scheduler says how many there should be, a GPU that has been gone this long counts as removed.
_REMEMBERED_MS = 24 * 3_600_000
_GPU_SOURCES = ("nvidia", "amd")
# An agent reports "released on request" while it has let go of the GPUs so that one can be reset.
_NO_FAULT = (SOURCE_OK, "released on request")
# nvidia-ml-py's messages for failures that affect jobs too. Any other failure may affect only the agent.
_DRIVER_FAULTS = ("Driver Not Loaded", "version mismatch", "GPU is lost")


class NodeGpuMissingSettings(RuleSettings, frozen=True):
    """A node with fewer GPUs than the scheduler expects, or than it had."""

    severity: Severity = "critical"
    window: Window = 120.0


class NodeGpuMissing(NodeRule[NodeGpuMissingSettings]):
    name = "node_gpu_missing"
    advice = (
        "Drain the node, look in its kernel log for Xid errors or a driver that failed, and reset or reseat the GPU."
    )
    defaults = NodeGpuMissingSettings()

    def check(self, node: NodeFacts) -> bool | None:
        sample = node.sample
        most, seen_at = node.notes.get(self.name, (0, 0))
        if sample is None:
            return None
        # A GPU that falls off the bus can make the driver fail for all of them.
        has_lost_all = most and _gpu_source_failed(sample)
        if sample.gpus is None and not (has_lost_all or ((most or _configured(node)) and _offers_no_gpu(sample))):
            return None
        found = len(whole_gpus(sample))
        if found >= most or node.now - seen_at > _REMEMBERED_MS:
            node.notes[self.name] = found, node.now
        return self._missing(node, sample) > 0

    def persists(self, node: NodeFacts, finding: Finding) -> bool | None:
        if node.sample is None or node.sample.gpus is None:
            return True if node.sample and _gpu_source_failed(node.sample) else self.check(node)
        if node.now - finding.opened < _REMEMBERED_MS and _configured(node) is None:
            return len(whole_gpus(node.sample)) < finding.evidence.get("gpus_expected", 0)
        return self.check(node)

    def describe(self, node: NodeFacts) -> Symptom:
        sample = node.sample
        assert sample is not None
        found = len(whole_gpus(sample))
        expected = found + self._missing(node, sample)
        jobs = [
            job for job, held in node.live.job_gpus.items() if held.unnamed or not all(gpu.device for gpu in held.named)
        ]
        evidence = {"gpus": found, "gpus_expected": expected}
        what = f"shows {found} of its {counted(expected, 'GPU')}"
        if not found and not _gpu_states(sample):
            what += ", and has no GPU driver loaded"
        return Symptom(what, evidence, jobs=jobs if node.live.scheduled else None)

    def _missing(self, node: NodeFacts, sample: Sample) -> int:
        found, configured = len(whole_gpus(sample)), _configured(node)
        # Schedulers differ in how they count partitioned GPUs, so a node that has any is compared with its own past.
        if configured is not None and found == len(sample.gpus or ()):
            return configured - found
        most: int = node.notes.get(self.name, (0, 0))[0]
        return most - found


def _configured(node: NodeFacts) -> int | None:
    return (node.live.scheduled and node.live.scheduled.gpus) or None


def _gpu_states(sample: Sample) -> list[str]:
    """Return the health of each GPU source. A source is there only if its driver is."""
    return [state for name, state in (sample.sources or {}).items() if name in _GPU_SOURCES]


def _gpu_source_failed(sample: Sample) -> bool:
    return any(state not in _NO_FAULT for state in _gpu_states(sample))


def _offers_no_gpu(sample: Sample) -> bool:
    """Tell a node that has no working driver, or no GPU, from one whose agent merely cannot read them."""
    return not sample.gpus_unread and all(
        state == SOURCE_OK or any(fault in state for fault in _DRIVER_FAULTS) for state in _gpu_states(sample)
    )
