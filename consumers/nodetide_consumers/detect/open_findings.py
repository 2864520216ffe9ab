"""The open findings, and when each may resolve."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide_consumers.detect.compose import subject_of
from nodetide_schemas.findings import Finding

# A finding that nothing confirms or denies, as on a node that was taken away, must still end.
_LONGEST_UNKNOWN_S = 3600.0


@dataclass(slots=True)
class Recovery:
    """How long one subject has been without its fault."""

    absent_s: float = 0.0
    unconfirmed_s: float = 0.0

    def is_complete(self, present: bool | None, seconds: float, resolve_after: float) -> bool:
        """Take one evaluation."""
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
    """An open finding."""

    finding: Finding
    subject: str
    members: dict[str, Recovery] = field(default_factory=dict)
    """The subjects that have yet to recover: more than one for nodes that failed together."""
    unnamed: int = 0
    """Nodes that an inherited finding's list left out, and that have not been recognised since."""
    inherited: bool = False


class OpenFindings:
    """Sees to it that a fault opens once, also when its time is replayed."""

    def __init__(self) -> None:
        self.entries: dict[str, OpenFinding] = {}
        self._covering: dict[tuple[str, str], OpenFinding] = {}
        self._resolved_at: dict[tuple[str, str], int] = {}

    def inherit(self, finding: Finding, members: list[str]) -> None:
        """Take a finding that was published before this engine began. They must come oldest first."""
        if finding.resolved is None:
            for member in members:
                # A node that has a later finding had recovered from its group's.
                earlier = self._covering.get((finding.rule, member))
                if earlier and earlier.finding.job is None and (earlier.finding.node_count or 0) > 1:
                    self.release(earlier, member)
            entry = self.open(finding, members)
            entry.inherited = True
            entry.unnamed = 0 if finding.job else max(0, (finding.node_count or 0) - len(members))
            return
        # Nobody knows which nodes a list that was cut short left out, so it speaks for all.
        cut_short = finding.job is None and (finding.node_count or 0) > len(finding.nodes)
        for member in [""] if cut_short else members:
            key = finding.rule, member
            self._resolved_at[key] = max(finding.resolved, self._resolved_at.get(key, 0))

    def open(self, finding: Finding, members: list[str]) -> OpenFinding:
        entry = self.entries[finding.id] = OpenFinding(finding, subject_of(finding))
        self.add_members(entry, members)
        return entry

    def add_members(self, entry: OpenFinding, members: Iterable[str]) -> None:
        for member in members:
            # If two replicas both opened one fault, the later finding covers nothing, and so resolves.
            if self._covering.setdefault((entry.finding.rule, member), entry) is entry:
                entry.members[member] = Recovery()

    def release(self, entry: OpenFinding, member: str) -> None:
        """Let a subject that has recovered go, so that its next fault is news even while the finding stands."""
        del entry.members[member], self._covering[entry.finding.rule, member]

    def start_over(self) -> None:
        """Treat all that is open as inherited, and forget the times of a clock that no longer holds."""
        self._resolved_at.clear()
        for entry in self.entries.values():
            entry.inherited, entry.unnamed = True, 0

    def drop(self, entry: OpenFinding) -> None:
        del self.entries[entry.finding.id]
        for member in entry.members:
            del self._covering[entry.finding.rule, member]

    def resolve(self, entry: OpenFinding, now: int) -> Finding:
        self.drop(entry)
        return replace(entry.finding, resolved=max(now, entry.finding.opened))

    def covers(self, rule: str, subject: str, now: int) -> bool:
        """Return whether this moment already belongs to a finding."""
        if (rule, subject) in self._covering:
            return True
        resolved_at = self._resolved_at
        return bool(resolved_at) and now <= max(resolved_at.get((rule, subject), 0), resolved_at.get((rule, ""), 0))

    def unnamed_place(self, rule: str) -> OpenFinding | None:
        """Find an inherited finding whose list of nodes was cut short, and which has room for another."""
        for entry in self.entries.values():
            if entry.unnamed and entry.finding.rule == rule:
                return entry
        return None
