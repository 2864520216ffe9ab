"""A GPU whose clocks are held down by heat or hardware."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.gpu_users import gpu_names, jobs_on
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_schemas.sample import Gpu
from nodetide_schemas.settings.detect import RuleSettings


class NodeGpuThrottledSettings(RuleSettings, frozen=True):
    """A GPU whose clocks are held down."""

    reasons: tuple[str, ...] = ("thermal", "hardware")
    """The reasons that count. A busy, healthy GPU often reports `power_cap`."""


class NodeGpuThrottled(NodeRule[NodeGpuThrottledSettings]):
    name = "node_gpu_throttled"
    advice = "Check the node's cooling and power supply, since it slows every job that waits for this GPU."
    defaults = NodeGpuThrottledSettings()

    def check(self, node: NodeFacts) -> bool | None:
        gpus = node.sample.gpus if node.sample else None
        return None if gpus is None else bool(self._throttled(gpus))

    def describe(self, node: NodeFacts) -> Symptom:
        gpus = self._throttled((node.sample and node.sample.gpus) or [])
        reasons = ", ".join(sorted({reason for gpu in gpus for reason in gpu.throttled or ()}))
        evidence = {"gpus_throttled": len(gpus), "temperature_c": gpus[0].temperature_c, "power_w": gpus[0].power_w}
        return Symptom(f"has {gpu_names(gpus)} throttled ({reasons})", evidence, jobs=jobs_on(node.live, gpus))

    def _throttled(self, gpus: list[Gpu]) -> list[Gpu]:
        return [gpu for gpu in gpus if gpu.throttled and any(reason in self.limits.reasons for reason in gpu.throttled)]
