"""A node that sends nothing while the scheduler thinks it is up."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.wording import duration
from nodetide_schemas.findings import Severity
from nodetide_schemas.settings.detect import RuleSettings, Window

_WORKING_STATES = frozenset({"idle", "mixed", "allocated"})
_EXCUSES = frozenset(
    {"drain", "fail", "maintenance", "not_responding", "powered_down", "powering_down", "powering_up", "reboot_issued"}
)
_LATE_AFTER_INTERVALS = 1.5


class NodeSilentSettings(RuleSettings, frozen=True):
    """A node that sends no samples while the scheduler thinks it is up."""

    severity: Severity = "critical"
    window: Window = 120.0


class NodeSilent(NodeRule[NodeSilentSettings]):
    name = "node_silent"
    advice = "Check the node and its agent, or for many nodes the power, switch or Kafka broker that they share."
    defaults = NodeSilentSettings()
    together = True

    def check(self, node: NodeFacts) -> bool | None:
        reading, scheduled = node.live.reading, node.live.scheduled
        if reading is not None and node.now - reading.taken <= _LATE_AFTER_INTERVALS * 1000 * reading.interval:
            return False
        # The `fork` poller runs on the one node that it lists, which may be a laptop that sleeps.
        if scheduled is None or not node.live.under_batch_system:
            return False
        return (scheduled.available or scheduled.state in _WORKING_STATES) and _EXCUSES.isdisjoint(scheduled.flags)

    def describe(self, node: NodeFacts) -> Symptom:
        reading = node.live.reading
        silent = self.wait if reading is None else (node.now - reading.taken) / 1000
        what = f"has sent no sample for {'at least ' if reading is None else ''}{duration(silent)}"
        return Symptom(f"{what}, though the scheduler thinks it is up", {"silent_s": silent})
