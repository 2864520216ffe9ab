"""Replays a period of stored history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from nodetide_consumers.archive.opening import open_archive
from nodetide_consumers.detect.rules import RULE_NAMES
from nodetide_consumers.replay.playback import Replayed, play
from nodetide_consumers.replay.stored_samples import StoredRow, stored_samples
from nodetide_consumers.replay.stored_schedule import LISTED_AFTER_END_MS, Lasting, StoredSchedule
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.run_rows import COLUMNS, job_from_row
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Node
from nodetide_schemas.settings import Settings

# The store counts stray processes but does not keep whose they were, and does not keep what tells two agents apart.
_RULES = [name for name in RULE_NAMES if name not in ("node_stray_processes", "node_name_clash")]
_ROWS_AT_A_TIME = 2000
_IN_PERIOD = "since < ? AND (until IS NULL OR until >= ?) ORDER BY since"


def replay_store(open_store: Callable[[], Store], settings: Settings, since: int, until: int) -> Replayed:
    with ExitStack() as cleanup:
        history = _History(open_store, cleanup, settings)
        events = stored_samples(lambda table, columns: history.samples(table, columns, since, until))
        if schedule := history.schedule(since, until):
            events = schedule.among(events)
        replayed = play(events, settings, _RULES)
    if not replayed.samples:
        raise NodetideError(f"the store has no samples of cluster {settings.cluster} in that period")
    return replayed


class _History:
    """Reads several tables side by side in the order of time, each on a connection of its own."""

    def __init__(self, open_store: Callable[[], Store], cleanup: ExitStack, settings: Settings) -> None:
        self._open_store, self._cleanup, self._cluster = open_store, cleanup, settings.cluster
        self._archive = settings.archive
        self._store = cleanup.enter_context(open_store())

    def samples(self, table: str, columns: tuple[str, ...], since: int, until: int) -> Iterator[StoredRow]:
        if self._archive and since < (kept_since := self._store.raw_since()):
            archive = open_archive(self._archive, self._cluster)
            archive.require()
            from nodetide_consumers.archive.reading import rows_in_order

            yield from rows_in_order(archive, table, columns, since, min(until, kept_since))
            since = kept_since
        rows = self._rows(columns, table, "taken >= ? AND taken < ? ORDER BY taken", since, until)
        yield from (dict(zip(columns, row, strict=True)) for row in rows)

    def schedule(self, since: int, until: int) -> StoredSchedule | None:
        """Return None if no poller has ever reported."""
        store = self._store
        polled = f"SELECT scheduler FROM {store.table('clusters')} WHERE cluster = ? AND snapshot_taken IS NOT NULL"
        names = store.query(polled, (self._cluster,))
        if not names:
            return None
        # The tables of version 1 name the scheduler only in runs.
        scheduler = (
            names[0][0] or store.query("SELECT MAX(scheduler) FROM runs WHERE cluster = ?", (self._cluster,))[0][0]
        )
        ran = "started > 0 AND started < ? AND (ended IS NULL OR ended >= ?) ORDER BY started, job"
        runs = map(job_from_row, self._rows(COLUMNS, "runs", ran, until, since - LISTED_AFTER_END_MS))
        return StoredSchedule(scheduler or "unknown", runs, self._nodes(since, until), self._gaps(since, until))

    def _nodes(self, since: int, until: int) -> Iterator[Lasting[Node]]:
        hosts: dict[str, str] = dict(self._rows(("node", "host"), "node_hosts", "host <> node"))
        columns = "since", "until", "node", "available", "state", "flags", "gpus"
        for first, last, name, available, state, flags, gpus in self._rows(
            columns, "node_states", _IN_PERIOD, until, since
        ):
            known = {"available": bool(available), "state": state, "flags": flags.split(",") if flags else []}
            yield Lasting(first, last, Node(name=name, hostname=hosts.get(name), gpus=gpus, **known))

    def _gaps(self, since: int, until: int) -> Iterator[Lasting[None]]:
        rows = self._rows(("since", "until"), "poller_gaps", f"source = 'jobs' AND {_IN_PERIOD}", until, since)
        return (Lasting(first, last, None) for first, last in rows)

    def _rows(self, columns: Sequence[str], table: str, condition: str, *parameters: Any) -> Iterator[Row]:
        """A table that an older store lacks has no rows."""
        store = self._cleanup.enter_context(self._open_store())
        if not store.columns(table):
            return iter(())
        sql = f"SELECT {', '.join(columns)} FROM {store.table(table)} WHERE cluster = ? AND {condition}"
        pages = self._cleanup.enter_context(closing(store.stream(sql, (self._cluster, *parameters), _ROWS_AT_A_TIME)))
        return (row for page in pages for row in page)
