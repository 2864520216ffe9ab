"""Keeping the last known record of a job or node whose new record is unreadable, so that it does not seem gone."""

from collections.abc import Sequence
from typing import Any

from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_schemas.scheduler import ACTIVE_STATES, FairShare, Job


class LastGoodRecords:
    """Follows one source's list from poll to poll."""

    def __init__(self) -> None:
        self._previous: Sequence[Any] = ()
        self._nameless = 0
        self._suspects: set[str] = set()

    def complete(self, records: list[Any], skipped: Sequence[BadRow]) -> list[Any]:
        """Return a poll's records, with the earlier ones that its skipped records may stand for."""
        nameless = sum(row.id is None for row in skipped)
        missing = {}
        if skipped:
            missing = {_key(record): record for record in self._previous}
            for record in records:
                missing.pop(_key(record), None)
        # A record with no readable id may be any of those that went missing in the poll in which it appeared.
        if nameless > self._nameless:
            self._suspects = {key for key, record in missing.items() if not _has_ended(record)}
        elif not nameless:
            self._suspects = set()
        kept = self._suspects.union(row.id for row in skipped if row.id)
        self._nameless = nameless
        self._previous = records = records + [record for key, record in missing.items() if key in kept]
        return records


def _key(record: Any) -> str:
    key: str = (
        record.id if isinstance(record, Job) else record.account if isinstance(record, FairShare) else record.name
    )
    return key


def _has_ended(record: object) -> bool:
    return isinstance(record, Job) and record.state != "pending" and record.state not in ACTIVE_STATES
