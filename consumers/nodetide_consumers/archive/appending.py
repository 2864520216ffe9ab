"""Adds rows to an archive exactly once.

A writer leaves out the rows that earlier files have, and gives its own file the next number. If that name is taken,
another writer has added a file meanwhile, and it looks again. So a crash, a rebalance or an agent that sends again
repeats nothing, and no file needs to be compacted or cleaned up.
"""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from nodetide_consumers.archive.archive import Archive, between, date_of, next_name
from nodetide_consumers.archive.folders import File
from nodetide_consumers.archive.forgetting import scrub, without_forgotten
from nodetide_consumers.archive.notes import read_forgotten
from nodetide_consumers.archive.tables import RUNS, ArchiveTable, Arrow, plain_rows
from nodetide_consumers.store.database import DAY_MS, Row
from nodetide_consumers.store.forgetting import Forgotten
from nodetide_consumers.store.run_merge import merged
from nodetide_consumers.store.run_rows import COLUMNS, KEYS

_KEY = slice(len(KEYS))
_RECORDED = COLUMNS.index("recorded")


def append_samples(archive: Archive, table: ArchiveTable, day: int, shard: int, rows: Arrow) -> int:
    """Return how many of the rows were new."""
    forgotten, folder = read_forgotten(archive), archive.day_folder(table, day)
    rows, seen = _distinct(table, without_forgotten(table, rows, forgotten)[0]), set[File]()
    while True:
        # If its node's clock is wrong, a sample that is sent again may be placed on the other side of midnight.
        files = [
            file for near in (day - 1, day, day + 1) for file in archive.files(archive.day_folder(table, near), [shard])
        ]
        rows = _not_in(archive, table, [file for file in files if file not in seen], rows)
        seen.update(files)
        if not rows.num_rows:
            return 0
        if archive.folder.create(name := next_name(folder, shard, files), table.encode(rows)):
            _scrub_again(archive, table, [name], forgotten)
            return int(rows.num_rows)


def _scrub_again(archive: Archive, table: ArchiveTable, names: Sequence[str], before: Forgotten) -> None:
    """`forget` may have looked for files just before these were written."""
    if (forgotten := read_forgotten(archive)) != before:
        scrub(archive, table, [File(name, 0, 0) for name in names], forgotten)


def _numbered_keys(table: ArchiveTable, rows: Arrow) -> Arrow:
    return rows.select(table.keys).append_column("row", pa.arange(0, rows.num_rows))


def _distinct(table: ArchiveTable, rows: Arrow) -> Arrow:
    firsts = _numbered_keys(table, rows).group_by(list(table.keys), use_threads=False).aggregate([("row", "min")])
    return rows if firsts.num_rows == rows.num_rows else rows.take(firsts["row_min"])


def _not_in(archive: Archive, table: ArchiveTable, files: Sequence[File], rows: Arrow) -> Arrow:
    """Every copy of a sample has the same `ts`, so only files with such times need be read."""
    times = rows["ts"].unique()
    first, last = (each.value for each in pc.min_max(times).values())
    for file in files:
        if rows.num_rows and archive.footer(file).overlaps("ts", first, last):
            stored = archive.read(table, [file], table.keys, between("ts", first, last) & pc.field("ts").isin(times))
            if stored.num_rows:
                new = _numbered_keys(table, rows).join(stored, list(table.keys), join_type="left anti")
                rows = rows.take(new["row"])
    return rows


def month_of(run: Row) -> str:
    """No later record of a run changes when it was submitted or started."""
    return f"{date_of((run[2] or run[3]) // DAY_MS):%Y-%m}"


def append_runs(archive: Archive, month: str, runs: Sequence[Row]) -> int:
    """Add rows of `runs`, and return how many were new. A later record of a run corrects its row, as in SQL."""
    forgotten, folder = read_forgotten(archive), f"{archive.table_folder(RUNS)}/month={month}"
    waiting: dict[Row, Row] = {}
    for row in _rows(archive, without_forgotten(RUNS, _arrow(runs), forgotten)[0]):
        waiting[row[_KEY]] = merged(waiting.get(row[_KEY], row), row)
    first, last = min(row[2] for row in runs), max(row[2] for row in runs)
    changed, seen = [], set[str]()
    while waiting:
        files = archive.files(folder)
        for file in files:
            may_have_some = first == 0 or archive.footer(file).overlaps("submitted", first, last)
            if file.name not in seen and may_have_some and _correct(archive, file, waiting):
                changed.append(file.name)
            seen.add(file.name)
        name = next_name(folder, 0, files)
        if waiting and archive.folder.create(name, RUNS.encode(_arrow([*waiting.values()]))):
            changed.append(name)
            break
    _scrub_again(archive, RUNS, changed, forgotten)
    return len(waiting)


def _correct(archive: Archive, file: File, waiting: dict[Row, Row]) -> bool:
    """Take the runs that a file has out of `waiting`. Return whether they told something new, and it was rewritten."""
    same_ids = pc.field("job").isin(pa.array({key[1] for key in waiting}, pa.string()))
    corrections = {}
    for old in _rows(archive, archive.read(RUNS, [file], RUNS.schema.names, same_ids)):
        if (arriving := waiting.pop(old[_KEY], None)) and _facts(merged(old, arriving)) != _facts(old):
            corrections[old[_KEY]] = arriving
    if corrections:
        archive.folder.rewrite(file.name, partial(_corrected, archive, corrections))
    return bool(corrections)


def _corrected(archive: Archive, corrections: dict[Row, Row], content: bytes) -> bytes:
    rows = _rows(archive, RUNS.decode(content))
    return RUNS.encode(_arrow([merged(row, corrections.get(row[_KEY], row)) for row in rows]))


def _facts(row: Row) -> Row:
    """The poller reads each run several times, and only the time of the reading differs."""
    return row[:_RECORDED] + row[_RECORDED + 1 :]


def _arrow(runs: Sequence[Row]) -> Arrow:
    """SQL has 0 for an unknown time in a run's key, which a reader of Parquet would take for 1970."""
    return RUNS.of_rows([(*row[:2], row[2] or None, row[3] or None, *row[4:]) for row in runs])


def _rows(archive: Archive, runs: Arrow) -> list[Row]:
    return [
        (archive.cluster, job, submitted or 0, started or 0, *rest)
        for job, submitted, started, *rest in plain_rows(runs)
    ]
