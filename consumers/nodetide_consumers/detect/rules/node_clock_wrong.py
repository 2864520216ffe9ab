"""A node whose clock differs from the broker's."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.wording import duration
from nodetide_schemas.record import Amount
from nodetide_schemas.settings.detect import RuleSettings


class NodeClockWrongSettings(RuleSettings, frozen=True):
    """A node whose clock differs from the broker's."""

    skew: Amount = 10.0
    """The difference in seconds."""


class NodeClockWrong(NodeRule[NodeClockWrongSettings]):
    name = "node_clock_wrong"
    advice = "Check time synchronisation on the node, or for many nodes on the time server and the Kafka brokers."
    defaults = NodeClockWrongSettings()
    together = True

    def check(self, node: NodeFacts) -> bool | None:
        reading = node.live.reading
        return None if node.sample is None or reading is None else abs(reading.clock_skew) > self.limits.skew

    def describe(self, node: NodeFacts) -> Symptom:
        assert node.live.reading is not None
        skew = node.live.reading.clock_skew
        what = f"has a clock that is {duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} the broker's"
        return Symptom(what, {"skew_s": skew})
