"""What has been published of each open finding, and whether people are to hear of it."""

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from nodetide_consumers.model.silences import ActiveSilences
from nodetide_schemas.findings import SEVERITY_RANK, Finding, Severity


def is_worth_notifying(finding: Finding, least: Severity) -> bool:
    return finding.silenced is None and SEVERITY_RANK[finding.severity] >= SEVERITY_RANK[least]


class PublishedFindings:
    """Adds `silenced` and `notified` to the engine's findings, and makes an update when a silence begins or ends.

    Both travel in the findings topic, so the webhook's queue and a replica that takes over need no other state.
    """

    def __init__(
        self, least: Severity, inherited: Iterable[Finding], nodes_of: Callable[[Finding], Collection[str]]
    ) -> None:
        self._least, self._nodes_of = least, nodes_of
        self._reviewed: ActiveSilences | None = None
        self.open = {finding.id: finding for finding in inherited}

    def keep_only(self, findings: Iterable[Finding]) -> None:
        """Leave the others to the replica that has taken them."""
        self.open = {each.id: self.open[each.id] for each in findings if each.id in self.open}

    def revise(self, changes: Iterable[Finding], silences: ActiveSilences) -> list[Finding]:
        """Return what is to be published: the engine's changes, and the updates that silences call for."""
        due = [self._next_revision(finding, silences) for finding in changes]
        if silences is not self._reviewed:
            self._reviewed = silences
            due += [self._next_revision(finding, silences) for finding in list(self._outdated(silences))]
        return due

    def _outdated(self, silences: ActiveSilences) -> Iterator[Finding]:
        return (each for each in self.open.values() if each.silenced != silences.covering(each, self._nodes_of(each)))

    def _next_revision(self, finding: Finding, silences: ActiveSilences) -> Finding:
        last = self.open.pop(finding.id, None)
        if finding.resolved is None:
            finding = replace(finding, silenced=silences.covering(finding, self._nodes_of(finding)))
        else:
            finding = replace(finding, silenced=last.silenced if last else silences.covering(finding))
        # 0.1.0 did not set `notified`, so the last message's own severity counts too.
        was_notified = last is not None and (last.notified or is_worth_notifying(last, self._least))
        # A resolution repeats the finding at its worst, which may have been while it was silenced.
        is_news = finding.resolved is None or last is None
        finding.notified = was_notified or (is_news and is_worth_notifying(finding, self._least))
        if last is not None:
            # The engine does not count the updates that silences made.
            finding.revision = max(finding.revision, last.revision + (finding.resolved is None))
        if finding.resolved is None:
            self.open[finding.id] = finding
        return finding
