"""What the findings topic already holds, as a replica that takes over needs it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nodetide_consumers.detect.open_finding import worse_of
from nodetide_consumers.notify.alertmanager import VALID_FOR_MS
from nodetide_consumers.streams.feed import Feed
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS

_POLL_S = 0.2


@dataclass
class EarlierFindings:
    resolved_since: int
    """Findings that resolved before this are left out."""
    latest: dict[str, Finding] = field(default_factory=dict)
    """Each finding's newest message."""
    worst: dict[str, Finding] = field(default_factory=dict)
    superseded: list[Finding] = field(default_factory=list)
    """Messages that were replaced so lately that their alerts may still be firing."""

    def add(self, finding: Finding, *, is_recent: bool = False) -> None:
        old = self.latest.get(finding.id)
        if old is not None and finding.is_older_than(old):
            return
        if old is not None and is_recent:
            self.superseded.append(old)
        if finding.resolved is None or finding.resolved >= self.resolved_since:
            self.latest[finding.id] = finding
            self.worst[finding.id] = worse_of(self.worst.get(finding.id, finding), finding)
        elif old is not None:
            del self.latest[finding.id], self.worst[finding.id]

    def load(self, settings: Settings, keep_going: Callable[[], bool]) -> None:
        with Feed(settings, "detect", lookback=0, topics=(FINDINGS,)) as feed:
            while not feed.caught_up and keep_going():
                for finding, appended in feed.poll(_POLL_S):
                    assert isinstance(finding, Finding)
                    self.add(finding, is_recent=appended > feed.now() - VALID_FOR_MS)
