"""One open finding: what was last published of it, and when a fault counts as gone."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide_schemas.findings import SEVERITY_RANK, Finding

# A fault counts as gone after this long without a verdict either way, as when its node has been removed.
_LONGEST_UNKNOWN_S = 3600.0


def worse_of(earlier: Finding, later: Finding) -> Finding:
    """Of two states of one finding, return the one for the record. A group of nodes only ever shrinks."""
    is_as_bad = SEVERITY_RANK[later.severity] >= SEVERITY_RANK[earlier.severity]
    return later if later.job and later.lapsed is None and is_as_bad else earlier


@dataclass(slots=True)
class Recovery:
    """How long one job or node has been without its fault."""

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


@dataclass(slots=True, eq=False)
class OpenFinding:
    finding: Finding
    """As it was last published."""
    inherited: bool = False
    """It was opened before this engine started."""
    published_at: int = field(init=False)
    at_its_worst: Finding = field(init=False)
    """Its resolution repeats this, so that history shows what happened, and not the little that was left of it."""

    def __post_init__(self) -> None:
        self.published_at, self.at_its_worst = self.finding.opened, self.finding

    def revise(self, state: Finding, now: int) -> Finding:
        self.finding = replace(self._as_own(state), revision=self.finding.revision + 1)
        self.published_at = now
        return self.finding

    def remember(self, state: Finding) -> None:
        self.at_its_worst = worse_of(self.at_its_worst, state)

    def resolution(self, now: int) -> Finding:
        return replace(self._as_own(self.at_its_worst), resolved=max(now, self.finding.opened))

    def _as_own(self, state: Finding) -> Finding:
        own = self.finding
        return replace(state, id=own.id, opened=own.opened, job=own.job, revision=own.revision)


class Settling:
    """How far an engine has got in replaying the stream, after it took over findings."""

    def __init__(self) -> None:
        self.settled_at = 0
        """From this time on, the engine has seen a whole window, and may change the findings that it inherited."""
        self._resolved_at: dict[tuple[str, str], int] = {}

    def note_resolved(self, finding: Finding, subjects: list[str]) -> None:
        for subject in subjects:
            key = finding.rule, subject
            self._resolved_at[key] = max(finding.resolved or 0, self._resolved_at.get(key, 0))

    def was_reported(self, rule: str, subjects: tuple[str, ...], now: int) -> bool:
        """Return whether one of the subjects had a finding that resolved at or after `now`."""
        resolved_at = self._resolved_at
        return bool(resolved_at) and any(now <= resolved_at.get((rule, subject), 0) for subject in subjects)

    def has_reached(self, entry: OpenFinding, now: int) -> bool:
        """Once the replay is over, a finding that opened in the future comes from a wrong clock, and is judged too."""
        return min(entry.finding.opened, self.settled_at) <= now

    def may_change(self, entry: OpenFinding, now: int) -> bool:
        return not entry.inherited or now >= self.settled_at

    def start_over(self) -> None:
        self._resolved_at.clear()
