"""The course of one finding about a job, an array, or jobs of one user and name."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide_consumers.detect.compose import MOST_LISTED, Case, Extent, as_lapsed
from nodetide_consumers.detect.open_finding import OpenFinding, Recovery
from nodetide_schemas.findings import SEVERITY_RANK, Finding

Series = tuple[str, str]
"""A user and a job name."""

# Each update may notify, so those that do not raise the severity are spaced out.
_UPDATE_EVERY_MS = 300_000


@dataclass(slots=True)
class Member:
    """A job that has shown the fault, for as long as it runs."""

    joined: int
    recovery: Recovery | None = field(default_factory=Recovery)
    """None while the fault is gone."""
    recovered: int = 0
    case: Case | None = None
    """None until this engine has seen the fault itself."""
    waste: float = 0.0
    is_listed: bool = False
    """It has been in a published state, so that history can find the finding by this job."""


@dataclass(slots=True)
class Tally:
    """The jobs that have shown the fault, in bounded memory."""

    members: dict[str, Member] = field(default_factory=dict)
    first_subject: str | None = None
    is_series: bool = False
    first_jobs: dict[str, None] = field(default_factory=dict)
    ended_jobs: int = 0
    ended_waste: float = 0.0

    def note(self, case: Case, now: int) -> None:
        member = self.members.setdefault(case.id, Member(now))
        if member.recovery is None:
            member.recovery = Recovery()
        member.case, member.waste = case, max(member.waste, case.symptom.waste or 0.0)
        member.joined = max(member.joined, case.started)
        self.first_subject = self.first_subject or case.array or case.id
        self.is_series |= self.first_subject != (case.array or case.id)
        if len(self.first_jobs) < MOST_LISTED:
            self.first_jobs[case.id] = None

    def retire(self, job: str) -> None:
        self.ended_jobs += 1
        self.ended_waste += self.members.pop(job).waste

    @property
    def is_affected(self) -> bool:
        return any(member.recovery for member in self.members.values())

    @property
    def cases(self) -> list[Case]:
        """The jobs that are affected, those that have yet to be listed first."""
        members = sorted(self.members.values(), key=lambda member: member.is_listed)
        return [member.case for member in members if member.recovery and member.case]

    @property
    def extent(self) -> Extent:
        waste = self.ended_waste + sum(member.waste for member in self.members.values())
        return Extent(self.ended_jobs + len(self.members), waste, self.is_series)


@dataclass(slots=True, eq=False)
class JobStory(OpenFinding):
    tally: Tally = field(default_factory=Tally)
    keys: list[str | Series] = field(default_factory=list)
    """The jobs, arrays and series whose faults belong to this finding."""
    is_habit: bool = False
    """Its series had another finding a short while ago."""
    more_expected_until: int = 0
    """Until when other jobs of its array or series are taken to wait or run."""
    quiet_since: int | None = None
    """When the last affected job recovered or ended."""
    patience_ms: int = 0
    """How long it must be quiet to lapse. A fault that has returned once has shown how long its pauses are."""

    def update(self, state: Finding, now: int) -> Finding | None:
        """Take the fault's present state, and return a revision if that is worth publishing."""
        last = self.finding
        if last.lapsed is not None and self.quiet_since is not None:
            self.patience_ms = max(self.patience_ms, 2 * (now - self.quiet_since))
        self.quiet_since = None
        # Evidence near a threshold wavers, so the severity falls only when the fault lapses.
        if SEVERITY_RANK[state.severity] < SEVERITY_RANK[last.severity]:
            state = replace(state, severity=last.severity)
        self.remember(state)
        if last.lapsed is None and state.severity == last.severity:
            is_same = _outline(state) == _outline(last)
            if is_same or now - self.published_at < _UPDATE_EVERY_MS:
                if is_same:
                    self.mark_listed()
                return None
        self.mark_listed()
        return self.revise(state, now)

    def lapse(self, now: int, grace_ms: int) -> Finding | None:
        """Return the revision that says that the fault is gone, once it has been gone for long enough."""
        if self.finding.lapsed is not None or now - (self.quiet_since or now) < max(self.patience_ms, grace_ms):
            return None
        return self.revise(as_lapsed(self.finding, self.quiet_since or now), now)

    def resolution(self, now: int) -> Finding:
        finding = OpenFinding.resolution(self, now)
        return replace(finding, jobs=list(self.tally.first_jobs)) if finding.jobs and self.tally.first_jobs else finding

    def mark_listed(self) -> None:
        for member in self.tally.members.values():
            member.is_listed = True


def _outline(finding: Finding) -> tuple[object, ...]:
    return finding.severity, finding.nodes, finding.node_count, set(finding.jobs)
