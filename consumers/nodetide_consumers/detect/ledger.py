"""The open findings, and when each may resolve."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from nodetide_consumers.detect.compose import subject_of
from nodetide_schemas.findings import Finding

# A finding that nothing confirms or denies, as on a node that was taken away, must still end.
_LONGEST_UNKNOWN_S = 3600.0


@dataclass(slots=True)
class Case:
    """An open finding."""

    finding: Finding
    subject: str
    members: list[str]
    """The subjects that it covers: more than one for nodes that failed together."""
    inherited: bool = False
    absent_s: float = 0.0
    unconfirmed_s: float = 0.0

    def is_over(self, present: bool | None, seconds: float, resolve_after: float) -> bool:
        """Take one evaluation."""
        if present:
            self.absent_s = self.unconfirmed_s = 0.0
            return False
        self.unconfirmed_s += seconds
        if present is None:
            return self.unconfirmed_s >= max(resolve_after, _LONGEST_UNKNOWN_S)
        self.absent_s += seconds
        return self.absent_s >= resolve_after


class Ledger:
    """Sees to it that a fault opens once, also when its time is replayed."""

    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        self._covering: dict[tuple[str, str], Case] = {}
        self._resolved_at: dict[tuple[str, str], int] = {}

    def inherit(self, finding: Finding, members: list[str]) -> None:
        """Take a finding that was published before this engine began."""
        if finding.resolved is None:
            self.open(finding, members).inherited = True
            return
        # Nobody knows which nodes a list that was cut short left out, so it speaks for all.
        cut_short = finding.job is None and (finding.node_count or 0) > len(finding.nodes)
        for member in [""] if cut_short else members:
            key = finding.rule, member
            self._resolved_at[key] = max(finding.resolved, self._resolved_at.get(key, 0))

    def open(self, finding: Finding, members: list[str]) -> Case:
        case = self.cases[finding.id] = Case(finding, subject_of(finding), [])
        self.add_members(case, members)
        return case

    def add_members(self, case: Case, members: Iterable[str]) -> None:
        for member in members:
            # If two replicas both opened one fault, the later finding covers nothing, and so resolves.
            if self._covering.setdefault((case.finding.rule, member), case) is case:
                case.members.append(member)

    def drop(self, case: Case) -> None:
        del self.cases[case.finding.id]
        for member in case.members:
            del self._covering[case.finding.rule, member]

    def resolve(self, case: Case, now: int) -> Finding:
        self.drop(case)
        return replace(case.finding, resolved=now)

    def covers(self, rule: str, subject: str, now: int) -> bool:
        """Return whether this moment already belongs to a finding."""
        if (rule, subject) in self._covering:
            return True
        resolved_at = self._resolved_at
        return bool(resolved_at) and now <= max(resolved_at.get((rule, subject), 0), resolved_at.get((rule, ""), 0))

    def unnamed_place(self, rule: str) -> Case | None:
        """Find an inherited finding whose list of nodes was cut short, and which has room for another."""
        for case in self.cases.values():
            if case.inherited and case.finding.rule == rule and len(case.members) < (case.finding.node_count or 0):
                return case
        return None
