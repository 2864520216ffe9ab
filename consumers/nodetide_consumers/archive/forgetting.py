"""Takes forgotten people out of an archive's rows, as store/forgetting.py does out of messages."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import json

from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.archive.folders import File
from nodetide_consumers.archive.notes import note_forgotten, read_forgotten
from nodetide_consumers.archive.tables import JOBS, NODES, RUNS, ArchiveTable, Arrow, plain_rows
from nodetide_consumers.store.forgetting import PERSONAL, Forgotten
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import StrayUse

_NAMING = {
    JOBS.name: ("user_name", "uid", "since"),
    NODES.name: ("strays", "taken"),
    RUNS.name: ("user_name", "uid", "cancelled_by", "submitted", "started"),
}
"""The columns that tell whether a row is about someone who has been forgotten."""


def forget(archive: Archive, user: str) -> Counter[str]:
    """Return how many rows of each table changed. If it is interrupted, a second call finishes it."""
    uids: set[int] = set()
    for table in (RUNS, JOBS):
        for file in archive.all_files(table):
            owned = archive.read(table, [file], ["uid"], pc.field("user_name") == user)
            uids.update(owned["uid"].drop_null().unique().to_pylist())
    forgotten = read_forgotten(archive)
    note_forgotten(archive, forgotten.add([user, *map(str, sorted(uids))])[1])
    tables = (JOBS, NODES, RUNS)
    return +Counter({table.name: scrub(archive, table, archive.all_files(table), forgotten) for table in tables})


def scrub(archive: Archive, table: ArchiveTable, files: Iterable[File], forgotten: Forgotten) -> int:
    """Rewrite the files that name someone who has been forgotten, and return how many rows changed."""

    def anonymous(content: bytes) -> bytes:
        return table.encode(without_forgotten(table, table.decode(content), forgotten)[0])

    total = 0
    for file in files if table.name in _NAMING else ():
        if changed := without_forgotten(table, archive.read(table, [file], _NAMING[table.name], None), forgotten)[1]:
            archive.folder.rewrite(file.name, anonymous)
            total += changed
    return total


def without_forgotten(table: ArchiveTable, rows: Arrow, forgotten: Forgotten) -> tuple[Arrow, int]:
    """Return the rows, and how many of them changed."""
    if not forgotten or table.name not in _NAMING:
        return rows, 0
    if table is NODES:
        return _without_strays(rows, forgotten)
    owners = pc.coalesce(rows["user_name"], rows["uid"].cast(pa.string()))
    began = rows["since"] if table is JOBS else pc.coalesce(rows["submitted"], rows["started"])
    aliases = _aliases(owners, began, forgotten)
    is_changed = is_theirs = pc.is_valid(aliases)
    new = {"user_name": pc.coalesce(aliases, rows["user_name"])}
    for name in {*PERSONAL, "inside", "steps"} & {*rows.column_names}:
        new[name] = pc.if_else(is_theirs, None, rows[name])
    if "account" in rows.column_names:
        is_own = pc.and_(is_theirs, pc.equal(rows["account"], rows["user_name"]).fill_null(False))
        new["account"] = pc.if_else(is_own, aliases, rows["account"])
    if table is RUNS:
        cancellers = _aliases(rows["cancelled_by"], began, forgotten)
        new["cancelled_by"] = pc.coalesce(cancellers, rows["cancelled_by"])
        is_changed = pc.or_(is_theirs, pc.is_valid(cancellers))
    return _with_columns(rows, new), pc.sum(is_changed).as_py() or 0


def _aliases(names: Arrow, began: Arrow, forgotten: Forgotten) -> Arrow:
    distinct = names.unique()
    known = [forgotten.entry(name) or (None, None) for name in distinct.to_pylist()]
    places = pc.index_in(names, distinct)
    aliases = pa.array([alias for alias, _ in known], pa.string()).take(places)
    until = pa.array([until for _, until in known], pa.int64()).take(places)
    return pc.if_else(pc.less_equal(began.cast(pa.int64()).fill_null(0), until), aliases, None)


def _without_strays(rows: Arrow, forgotten: Forgotten) -> tuple[Arrow, int]:
    def others(text: str, taken: int) -> str:
        strays = json.decode(text, type=list[StrayUse])
        kept = [each for each in strays if not forgotten.alias(each.user or each.uid, taken)]
        return text if len(kept) == len(strays) else encode(kept).decode()

    old = plain_rows(rows.select(["strays", "taken"]))
    new = [text if text in (None, "[]") else others(text, taken) for text, taken in old]
    changed = sum(text != before for text, (before, _) in zip(new, old, strict=True))
    return _with_columns(rows, {"strays": pa.array(new, pa.string())}), changed


def _with_columns(rows: Arrow, new: dict[str, Arrow]) -> Arrow:
    return pa.table([new.get(name, rows[name]) for name in rows.column_names], schema=rows.schema)
