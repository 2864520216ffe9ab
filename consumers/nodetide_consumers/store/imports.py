"""Stores the runs of an imported file with a note of what they changed, so that the import can be undone."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import orjson

from nodetide_consumers.store.database import Database, Row, json_parameter, storable
from nodetide_consumers.store.run_merge import DELETE_RUN, is_from_a_file, merge_into, read_rows, without_files
from nodetide_consumers.store.run_rows import COLUMNS, KEYS
from nodetide_consumers.store.runs import reconcile_runs, write_finished
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import FinishedRun

_END_OF_TIME = 2**62


class Import(NamedTuple):
    number: int
    file: str
    imported: int
    new_runs: int
    first_time: int
    last_time: int
    """With `first_time`, the period that its runs span."""


def begin_import(db: Database, cluster: str, file: str) -> int:
    db.lock(f"runs {cluster}")
    number = int(db.query("SELECT COALESCE(MAX(number), 0) + 1 FROM imports WHERE cluster = ?", (cluster,))[0][0])
    # A file's name need not be UTF-8.
    name = storable(file.encode(errors="replace").decode())
    db.insert("imports", ("cluster", *Import._fields), [(cluster, number, name, now_ms(), 0, _END_OF_TIME, 0)])
    return number


def write_imported(db: Database, cluster: str, number: int, runs: Sequence[FinishedRun]) -> int:
    """Store finished runs, and return how many are new."""
    db.lock(f"runs {cluster}")
    jobs = [run.job for run in runs]
    ids = {storable(name) for job in jobs for name in (job.id, job.display_id) if name}
    before = _rows_known_as(db, cluster, ids)
    new = write_finished(db, cluster, runs)
    if before:
        after = _rows_known_as(db, cluster, ids)
        written = [key[1:] for key, row in after.items() if before.get(key) != row]
        replaced = [_by_name(row) for key, row in before.items() if after.get(key) != row]
    else:
        written, replaced = [(storable(job.id), job.submit or 0, job.start or 0) for job in jobs], []
    this = "cluster = ? AND number = ?"
    if written or replaced:
        batch = db.query(f"SELECT COUNT(*) FROM import_changes WHERE {this}", (cluster, number))[0][0]
        change = (cluster, number, batch, json_parameter(written), json_parameter(replaced))
        db.insert("import_changes", ("cluster", "number", "batch", "written", "replaced"), [change])
    so_far, first, last = db.query(
        f"SELECT new_runs, first_time, last_time FROM imports WHERE {this}", (cluster, number)
    )[0]
    first, last = min(first, *(run.job.start or run.ts for run in runs)), max(last, *(run.ts for run in runs))
    columns = ("new_runs", "first_time", "last_time")
    db.update("imports", ("cluster", "number"), columns, [(cluster, number, so_far + new, first, last)])
    return new


def _rows_known_as(db: Database, cluster: str, ids: Collection[str]) -> dict[Row, Row]:
    wanted, listed = db.one_of(ids)
    select = f"SELECT {', '.join(COLUMNS)} FROM runs WHERE cluster = ?"
    rows = db.query(f"{select} AND job {wanted} UNION ALL {select} AND display_id {wanted}", (cluster, listed) * 2)
    return {row[: len(KEYS)]: row for row in rows}


def _by_name(row: Row) -> dict[str, object]:
    return {name: value for name, value in zip(COLUMNS, row, strict=True) if value is not None}


def read_imports(db: Database, cluster: str) -> list[Import]:
    sql = f"SELECT {', '.join(Import._fields)} FROM imports WHERE cluster = ? ORDER BY number"
    return [Import._make(row) for row in db.query(sql, (cluster,))]


def check_can_undo(imports: Sequence[Import], number: int) -> Import:
    """A later file of the same period may hold the same runs, and its note does not say which."""
    undone = next((each for each in imports if each.number == number), None)
    if undone is None:
        raise NodetideError(f"there is no import {number}; `nodetide import --list` shows those that can be undone")
    later = [
        str(each.number)
        for each in reversed(imports)
        if each.number > number and each.first_time <= undone.last_time and each.last_time >= undone.first_time
    ]
    if later:
        raise NodetideError(f"later imports have runs of the same period, so undo these first: {', '.join(later)}")
    return undone


def undo_last_batch(db: Database, cluster: str, number: int) -> bool:
    """Take back an import's last batch, or else the import itself. Return whether more is left."""
    db.lock(f"runs {cluster}")
    this = "cluster = ? AND number = ?"
    sql = f"SELECT batch, written, replaced FROM import_changes WHERE {this} ORDER BY batch DESC LIMIT 1"
    if not (found := db.query(sql, (cluster, number))):
        db.execute(f"DELETE FROM imports WHERE {this}", (cluster, number))
        return False
    batch, written, replaced = found[0]
    keys = [(cluster, *key) for key in orjson.loads(written)]
    earlier = [tuple(map(record.get, COLUMNS)) for record in orjson.loads(replaced)]
    stored = read_rows(db, keys)
    rows = [row for key in keys if (row := stored.pop(key, None))]
    for row in rows:
        db.execute(DELETE_RUN, row[: len(KEYS)])
    # What the poller has read since then stays.
    restored = [*earlier, *(without_files(row) for row in rows if not is_from_a_file(row))]
    merge_into(db, read_rows(db, restored), restored)
    reconcile_runs(db, cluster, {row[1] for row in (*keys, *earlier)})
    db.execute(f"DELETE FROM import_changes WHERE {this} AND batch = ?", (cluster, number, batch))
    return True
