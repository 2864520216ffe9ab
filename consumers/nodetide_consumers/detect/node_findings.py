"""The open findings about nodes: which nodes share one, and when it is updated or resolved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodetide_consumers.detect.checker import Checker
from nodetide_consumers.detect.compose import node_finding
from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.detect.open_finding import OpenFinding, Recovery, Settling
from nodetide_consumers.detect.rule import AnyRule
from nodetide_consumers.detect.subjects import Watch, is_fleet_rule
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import DetectSettings

Nodes = Mapping[str, Watch[NodeFacts]]

# The nodes of a rack come back one by one, and each update may notify.
_UPDATE_EVERY_MS = 60_000
# A shortened list does not say which nodes it left out, so it counts for every node, under this name.
_ANY_NODE = ""


@dataclass(slots=True, eq=False)
class _Entry(OpenFinding):
    members: dict[str, Recovery] = field(default_factory=dict)
    """The nodes that have yet to recover: more than one for nodes that failed together."""
    omitted_nodes: int = 0
    """How many nodes an inherited finding's shortened list left out, minus those that have been added back."""


class NodeFindings:
    """Tracks which rule and node each finding covers, so that a fault opens one finding even in a replay."""

    def __init__(
        self, cluster: str, settings: DetectSettings, rules: Mapping[str, AnyRule], checker: Checker, settling: Settling
    ) -> None:
        self._cluster, self._settings, self._rules = cluster, settings, rules
        self._checker, self._settling = checker, settling
        self.by_id: dict[str, _Entry] = {}
        self._covering: dict[tuple[str, str], _Entry] = {}

    def covers(self, rule: str, node: NodeFacts) -> bool:
        name = node.subject
        return (rule, name) in self._covering or self._settling.was_reported(rule, (name, _ANY_NODE), node.now)

    def inherit(self, finding: Finding, at_its_worst: Finding) -> None:
        """Adopt a finding that was published before this engine started. Call it with the oldest finding first."""
        # The replay may pass the time before some of its nodes recovered, so those are its members again until then.
        names = list(dict.fromkeys([*at_its_worst.nodes, *finding.nodes]))
        omitted = max(0, (at_its_worst.node_count or 0) - len(names))
        if finding.resolved is not None:
            self._settling.note_resolved(finding, [_ANY_NODE] if omitted else names)
            return
        for name in names:
            # If a node of a group has a later finding too, it must have recovered from the group's fault first.
            earlier = self._covering.get((finding.rule, name))
            if earlier and (earlier.at_its_worst.node_count or 0) > 1:
                self._release(earlier, name)
        entry = _Entry(finding, inherited=True, omitted_nodes=omitted)
        entry.at_its_worst = at_its_worst
        self._add(entry, names)

    def start_over(self) -> None:
        for entry in self.by_id.values():
            entry.inherited, entry.omitted_nodes, entry.published_at = True, 0, 0

    def drop(self, finding: Finding) -> None:
        for name in self.by_id.pop(finding.id).members:
            del self._covering[finding.rule, name]

    def report(self, rule: AnyRule, due: list[Watch[NodeFacts]], nodes: Nodes) -> list[Finding]:
        """Open findings for the nodes whose symptom has lasted."""
        opened = []
        for group in self._group(rule, due, nodes) if is_fleet_rule(rule) else [[watch] for watch in due]:
            if finding := self._describe(rule, group, group[0]):
                self._add(_Entry(finding), [watch.facts.subject for watch in group])
                opened.append(finding)
        return opened

    def review(self, nodes: Nodes, now: int) -> list[Finding]:
        """Return the updates and resolutions that are due."""
        changes = []
        for entry in [entry for entry in self.by_id.values() if self._settling.has_reached(entry, now)]:
            may_change = self._settling.may_change(entry, now)
            for name, recovery in list(entry.members.items()):
                present = self._persists(entry.finding, nodes.get(name))
                if recovery.is_complete(present, self._settings.interval, self._settings.resolve_after) and may_change:
                    self._release(entry, name)
            if may_change and not entry.members:
                self.drop(entry.finding)
                changes.append(entry.resolution(now))
            elif may_change and (update := self._shorten(entry, nodes, now)):
                changes.append(update)
        return changes

    def _add(self, entry: _Entry, names: Iterable[str]) -> None:
        self.by_id[entry.finding.id] = entry
        for name in names:
            # If two replicas both opened one fault, the later finding covers nothing, and so resolves.
            if self._covering.setdefault((entry.finding.rule, name), entry) is entry:
                entry.members[name] = Recovery()

    def _release(self, entry: _Entry, name: str) -> None:
        """Remove a recovered node, so that its next fault opens a new finding even if this one is still open."""
        del entry.members[name], self._covering[entry.finding.rule, name]

    def _group(self, rule: AnyRule, due: list[Watch[NodeFacts]], nodes: Nodes) -> list[list[Watch[NodeFacts]]]:
        """Group nodes that fail together, so that they get one finding.

        When the first node's wait ends, include every node that is at least halfway through its own.
        """
        # An inherited finding may have had more nodes than it lists. During the replay, nodes that are due are taken
        # to be those omitted ones, so that they do not open a second finding.
        for entry in self.by_id.values() if due and due[0].facts.now <= self._settling.settled_at else ():
            if entry.omitted_nodes and entry.finding.rule == rule.name:
                omitted, due = due[: entry.omitted_nodes], due[entry.omitted_nodes :]
                entry.omitted_nodes -= len(omitted)
                self._add(entry, [watch.facts.subject for watch in omitted])
        if not due:
            return []
        watched = [watch for watch in nodes.values() if rule in watch.rules]
        alike = [
            watch
            for watch in watched
            if rule in watch.timers
            and watch.timers[rule].lasted >= rule.wait / 2
            and not self.covers(rule.name, watch.facts)
            and rule.check(watch.facts)
        ]
        if len(alike) >= min(self._settings.group_nodes, len(watched)):
            return [sorted(alike, key=lambda watch: watch.facts.subject)]
        return [[watch] for watch in due]

    def _shorten(self, entry: _Entry, nodes: Nodes, now: int) -> Finding | None:
        """Return an update that lists only the nodes that have not recovered, if one is due."""
        if len(entry.members) == (entry.finding.node_count or 1) or now - entry.published_at < _UPDATE_EVERY_MS:
            return None
        rule = self._rules.get(entry.finding.rule)
        showing = self._checker.still_showing.get(rule, ()) if rule else ()
        example = next((watch for watch in showing if watch.facts.subject in entry.members), None)
        if rule is None or example is None or not entry.members.keys() <= nodes.keys():
            return None
        state = self._describe(rule, [nodes[name] for name in sorted(entry.members)], example)
        return state and entry.revise(state, now)

    def _describe(self, rule: AnyRule, group: list[Watch[NodeFacts]], example: Watch[NodeFacts]) -> Finding | None:
        try:
            return node_finding(self._cluster, rule, [watch.facts for watch in group], example.facts)
        except Exception:
            self._checker.count_failure(rule)
            return None

    def _persists(self, finding: Finding, watch: Watch[NodeFacts] | None) -> bool | None:
        return self._checker.persists(self._rules.get(finding.rule), watch, finding)
