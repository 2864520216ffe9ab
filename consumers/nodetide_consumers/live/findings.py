"""The findings that are open, and those that were resolved lately."""

from nodetide_schemas.findings import Finding

_MAX_OPEN = 100_000
_MAX_RESOLVED = 10_000
_KEEP_RESOLVED_MS = 24 * 3_600_000


class RecentFindings:
    """A fold of the findings topic. One thread may add while others read."""

    def __init__(self) -> None:
        self._open: dict[str, Finding] = {}
        self._resolved: dict[str, Finding] = {}

    def add(self, finding: Finding) -> None:
        if finding.resolved is not None:
            self._open.pop(finding.id, None)
            _put(self._resolved, finding, _MAX_RESOLVED)
            return
        earlier = self._resolved.get(finding.id)
        is_replayed = earlier is not None and finding.opened <= earlier.opened
        if not is_replayed:
            self._resolved.pop(finding.id, None)
            _put(self._open, finding, _MAX_OPEN)

    def forget(self, now: int) -> None:
        oldest = now - _KEEP_RESOLVED_MS
        self._resolved = {key: found for key, found in self._resolved.items() if (found.resolved or 0) >= oldest}

    def open(self) -> list[Finding]:
        return list(self._open.values())

    def all(self) -> list[Finding]:
        return list((self._resolved | self._open).values())


def _put(findings: dict[str, Finding], finding: Finding, limit: int) -> None:
    findings.pop(finding.id, None)
    findings[finding.id] = finding
    if len(findings) > limit:
        del findings[next(iter(findings))]
