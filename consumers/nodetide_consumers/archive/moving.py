"""Copies a store's samples and finished runs into an archive. Doing it again adds only what is new."""

from collections import Counter

from nodetide_consumers.archive.archive import Archive, shard_of
from nodetide_consumers.archive.buffer import Buffer
from nodetide_consumers.archive.forgetting import scrub
from nodetide_consumers.archive.notes import note_forgotten, read_forgotten
from nodetide_consumers.archive.tables import RUNS, SAMPLE_TABLES, ArchiveTable
from nodetide_consumers.store import Store, forgetting
from nodetide_consumers.store.database import DAY_MS

_ROWS_AT_ONCE = 5000


def move_in(store: Store, archive: Archive, since: int, until: int) -> Counter[str]:
    """Return how many rows of each table were new."""
    archive.create()
    _share_the_forgotten(store, archive)
    buffer, new = Buffer(), Counter[str]()
    for table in (*SAMPLE_TABLES.values(), RUNS):
        taken = None if table is RUNS else table.columns.index("taken")
        for rows in store.stream(_query(store, table), (store.cluster, since, until), _ROWS_AT_ONCE):
            if taken is None:
                buffer.add_runs(rows)
            else:
                for row in rows:
                    buffer.add(table.name, row[taken] // DAY_MS, shard_of(row[1]), [row])
            if buffer.is_full:
                new.update(buffer.flush(archive))
    new.update(buffer.flush(archive))
    return new


def _query(store: Store, table: ArchiveTable) -> str:
    stored = store.columns(table.name)
    columns = ", ".join(name if name in stored else "NULL" for name in table.columns)
    period = "source = 'accounting' AND ended >= ? AND ended < ?" if table is RUNS else "taken >= ? AND taken < ?"
    return f"SELECT {columns} FROM {table.name} WHERE cluster = ? AND {period}"


def _share_the_forgotten(store: Store, archive: Archive) -> None:
    """Otherwise the archive's sink would bring them back from the topics."""
    if store.columns("forgotten_users"):
        before = read_forgotten(archive)
        sql = f"SELECT {', '.join(forgetting.COLUMNS)} FROM forgotten_users WHERE cluster = ?"
        note_forgotten(archive, store.query(sql, (store.cluster,)))
        if (forgotten := read_forgotten(archive)) != before:
            for table in (*SAMPLE_TABLES.values(), RUNS):
                scrub(archive, table, archive.all_files(table), forgotten)
