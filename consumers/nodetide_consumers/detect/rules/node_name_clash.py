"""Two machines that report under one name."""

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.rule import NodeRule, Symptom
from nodetide_consumers.model.name_clash import describe_clash
from nodetide_schemas.settings.detect import RuleSettings, Window


class NodeNameClashSettings(RuleSettings, frozen=True):
    """Two agents that report under one node name, so that its jobs and load flip between theirs."""

    window: Window = 60.0


class NodeNameClash(NodeRule[NodeNameClashSettings]):
    name = "node_name_clash"
    advice = "Give each machine the name that the scheduler has for it, with agent.node, or stop the second agent."
    defaults = NodeNameClashSettings()
    together = True

    def check(self, node: NodeFacts) -> bool | None:
        reading = node.live.reading
        return None if node.sample is None or reading is None else reading.rival is not None

    def describe(self, node: NodeFacts) -> Symptom:
        reading = node.live.reading
        assert reading is not None and reading.rival is not None
        return Symptom(f"is the name reported by {describe_clash(reading.sample, reading.rival.sample)}", {})
