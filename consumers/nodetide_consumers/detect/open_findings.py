"""The open findings, and when each may resolve."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide_consumers.detect.compose import subject_of
from nodetide_schemas.findings import Finding

# A finding resolves after this long without a verdict either way, as when its node has been removed.
_LONGEST_UNKNOWN_S = 3600.0


@dataclass(slots=True)
class Recovery:
    """How long one subject has been without its fault."""

    absent_s: float = 0.0
    unconfirmed_s: float = 0.0

    def is_complete(self, present: bool | None, seconds: float, resolve_after: float) -> bool:
        """Record one evaluation's verdict, and return whether the subject now counts as recovered."""
        if present:
            self.absent_s = self.unconfirmed_s = 0.0
            return False
        self.unconfirmed_s += seconds
        if present is None:
            return self.unconfirmed_s >= max(resolve_after, _LONGEST_UNKNOWN_S)
        self.absent_s += seconds
        return self.absent_s >= resolve_after


@dataclass(slots=True)
class OpenFinding:
    """A finding that has not resolved, with the recovery of each subject that it covers."""

    finding: Finding
    subject: str
    members: dict[str, Recovery] = field(default_factory=dict)
    """The subjects that have yet to recover: more than one for nodes that failed together."""
    omitted_nodes: int = 0
    """How many nodes an inherited finding's shortened list left out, minus those that have been added back."""
    inherited: bool = False


class OpenFindings:
    """Tracks which rule and subject each finding covers, so that a fault opens one finding even in a replay."""

    def __init__(self) -> None:
        self.by_id: dict[str, OpenFinding] = {}
        self._covering: dict[tuple[str, str], OpenFinding] = {}
        self._resolved_at: dict[tuple[str, str], int] = {}

    def inherit(self, finding: Finding, members: list[str]) -> None:
        """Adopt a finding that was published before this engine started. Call it with the oldest finding first."""
        if finding.resolved is None:
            for member in members:
                # If a node of a group has a later finding too, it must have recovered from the group's fault first.
                earlier = self._covering.get((finding.rule, member))
                if earlier and earlier.finding.job is None and (earlier.finding.node_count or 0) > 1:
                    self.release(earlier, member)
            entry = self.open(finding, members)
            entry.inherited = True
            entry.omitted_nodes = 0 if finding.job else max(0, (finding.node_count or 0) - len(members))
            return
        # A shortened list does not say which nodes it left out, so it counts for every node, under the subject "".
        cut_short = finding.job is None and (finding.node_count or 0) > len(finding.nodes)
        for member in [""] if cut_short else members:
            key = finding.rule, member
            self._resolved_at[key] = max(finding.resolved, self._resolved_at.get(key, 0))

    def open(self, finding: Finding, members: list[str]) -> OpenFinding:
        entry = self.by_id[finding.id] = OpenFinding(finding, subject_of(finding))
        self.add_members(entry, members)
        return entry

    def add_members(self, entry: OpenFinding, members: Iterable[str]) -> None:
        for member in members:
            # If two replicas both opened one fault, the later finding covers nothing, and so resolves.
            if self._covering.setdefault((entry.finding.rule, member), entry) is entry:
                entry.members[member] = Recovery()

    def release(self, entry: OpenFinding, member: str) -> None:
        """Remove a recovered subject, so that its next fault opens a new finding even if this one is still open."""
        del entry.members[member], self._covering[entry.finding.rule, member]

    def start_over(self) -> None:
        """After the clock has stepped back, treat every open finding as inherited, and forget when others resolved."""
        self._resolved_at.clear()
        for entry in self.by_id.values():
            entry.inherited, entry.omitted_nodes = True, 0

    def drop(self, entry: OpenFinding) -> None:
        del self.by_id[entry.finding.id]
        for member in entry.members:
            del self._covering[entry.finding.rule, member]

    def resolve(self, entry: OpenFinding, now: int) -> Finding:
        self.drop(entry)
        return replace(entry.finding, resolved=max(now, entry.finding.opened))

    def covers(self, rule: str, subject: str, now: int) -> bool:
        """Return whether the subject has an open finding of this rule, or had one that resolved at or after `now`."""
        if (rule, subject) in self._covering:
            return True
        resolved_at = self._resolved_at
        return bool(resolved_at) and now <= max(resolved_at.get((rule, subject), 0), resolved_at.get((rule, ""), 0))

    def with_omitted_nodes(self, rule: str) -> OpenFinding | None:
        """Return an inherited finding of this rule that still lacks some of its nodes, if there is one."""
        for entry in self.by_id.values():
            if entry.omitted_nodes and entry.finding.rule == rule:
                return entry
        return None
