"""The findings that are open, and those that were resolved lately."""

from collections.abc import Callable

from nodetide_schemas.findings import Finding

_MAX_OPEN = 100_000
_MAX_RESOLVED = 10_000
_KEEP_RESOLVED_MS = 24 * 3_600_000


class RecentFindings:
    """A fold of the findings topic. One thread may add while others read."""

    def __init__(self, mark: Callable[[list[Finding]], list[Finding]] = list) -> None:
        """`mark` brings the open findings' `silenced` up to date whenever they are read."""
        self._mark = mark
        self._open: dict[str, Finding] = {}
        self._resolved: dict[str, Finding] = {}

    def add(self, finding: Finding) -> None:
        known = self._open.get(finding.id) or self._resolved.get(finding.id)
        if known is not None and finding.opened <= known.opened and finding.is_older_than(known):
            return
        if finding.resolved is not None:
            self._open.pop(finding.id, None)
            _put(self._resolved, finding, _MAX_RESOLVED)
        else:
            self._resolved.pop(finding.id, None)
            _put(self._open, finding, _MAX_OPEN)

    def forget(self, now: int) -> None:
        oldest = now - _KEEP_RESOLVED_MS
        self._resolved = {key: found for key, found in self._resolved.items() if (found.resolved or 0) >= oldest}

    def open(self) -> list[Finding]:
        return self._mark(list(self._open.values()))

    def all(self) -> list[Finding]:
        return list((self._resolved | {finding.id: finding for finding in self.open()}).values())


def _put(findings: dict[str, Finding], finding: Finding, limit: int) -> None:
    findings.pop(finding.id, None)
    findings[finding.id] = finding
    if len(findings) > limit:
        del findings[next(iter(findings))]
