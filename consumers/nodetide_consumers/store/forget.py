"""Takes a person out of the tables. What their jobs used stays under an alias, so that totals do not change."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import Database, Row, json_parameter
from nodetide_consumers.store.forgetting import COLUMNS, PERSONAL, REPLACING, Forgotten
from nodetide_consumers.store.migrate import exclude_writers, write_transaction
from nodetide_consumers.store.run_keys import OWNER
from nodetide_schemas.findings import Finding

_JOBS_AT_ONCE = 200


def forget(db: Database, cluster: str, user: str) -> tuple[str, Counter[str]]:
    """Return the alias, and how many rows of each table changed. If it is interrupted, a second call finishes it."""
    with db.snapshot():
        owned = "WHERE cluster = ? AND user_name = ? AND uid IS NOT NULL"
        uids = db.query(f"SELECT uid FROM runs {owned} UNION SELECT uid FROM job_samples {owned}", (cluster, user) * 2)
    names = [user, *(str(uid) for (uid,) in uids)]
    with db.transaction():
        exclude_writers(db)  # so that each write either came before this, or sees it
        forgotten = Forgotten.read(db, cluster)
        alias, rows = forgotten.add(names)
        db.insert("forgotten_users", COLUMNS, rows, REPLACING)
    changed = Counter(job_samples=_rename_samples(db, cluster, names, alias))
    with write_transaction(db):
        for lock in ("rollup", "runs", "findings"):
            db.lock(f"{lock} {cluster}")
        changed["job_lives"] = _rename_lives(db, cluster, names, alias)
        changed["runs"] = _rename_runs(db, cluster, names, alias)
        changed["findings"] = _drop_findings(db, cluster, forgotten)
        for name in names:
            changed["user_rollups"] += _rename_totals(db, cluster, name, alias)
        _rename_undo_notes(db, cluster, names, alias)
    db.erase_deleted()
    return alias, +changed


def _rename_samples(db: Database, cluster: str, names: Sequence[str], alias: str) -> int:
    """A few jobs at a time, since these rows are many and sinks must not wait for long."""
    theirs, listed = db.one_of(names)
    with db.snapshot():
        sql = f"SELECT DISTINCT job FROM job_samples WHERE cluster = ? AND {OWNER} {theirs}"
        jobs = [job for (job,) in db.query(sql, (cluster, listed))]
    changed = 0
    for start in range(0, len(jobs), _JOBS_AT_ONCE):
        wanted, ids = db.one_of(jobs[start : start + _JOBS_AT_ONCE])
        sql = "UPDATE job_samples SET user_name = ?, uid = NULL, name = NULL, inside = NULL"
        with write_transaction(db):
            changed += db.execute(
                f"{sql} WHERE cluster = ? AND job {wanted} AND {OWNER} {theirs}", (alias, cluster, ids, listed)
            )
    return changed


def _rename_lives(db: Database, cluster: str, names: Sequence[str], alias: str) -> int:
    theirs, listed = db.one_of([*names, alias])
    # A life has no user's name where its node could not look the user id up.
    in_their_run = f"""user_name IS NULL AND EXISTS (SELECT 1 FROM runs WHERE runs.cluster = job_lives.cluster
        AND runs.job = job_lives.job AND {OWNER} {theirs}
        AND last_taken >= started AND first_taken <= measured_until)"""
    owned, parameters = f"cluster = ? AND (user_name {theirs} OR {in_their_run})", (cluster, listed, listed)
    their_lives = f"SELECT cluster, job, node, since FROM job_lives WHERE {owned}"
    db.execute(f"DELETE FROM job_insides WHERE (cluster, job, node, since) IN ({their_lives})", parameters)
    is_named = "(user_name IS NULL OR user_name <> ? OR name IS NOT NULL)"
    sql = f"UPDATE job_lives SET user_name = ?, name = NULL WHERE {owned} AND {is_named}"
    return db.execute(sql, (alias, *parameters, alias))


def _rename_runs(db: Database, cluster: str, names: Sequence[str], alias: str) -> int:
    theirs, listed = db.one_of(names)
    db.execute(
        f"UPDATE runs SET cancelled_by = ? WHERE cluster = ? AND cancelled_by {theirs}", (alias, cluster, listed)
    )
    emptied = ", ".join(f"{column} = NULL" for column in (*PERSONAL, "steps"))
    sql = f"UPDATE runs SET user_name = ?, account = CASE WHEN account = user_name THEN ? ELSE account END, {emptied}"
    return db.execute(f"{sql} WHERE cluster = ? AND {OWNER} {theirs}", (alias, alias, cluster, listed))


def _rename_totals(db: Database, cluster: str, name: str, alias: str) -> int:
    columns, merged = (
        m.names(m.USER_AGGREGATES),
        ", ".join(each.merged_into("user_rollups") for each in m.USER_AGGREGATES),
    )
    owned, parameters = "WHERE cluster = ? AND user_name = ?", (cluster, name)
    db.execute(
        f"INSERT INTO user_rollups (cluster, user_name, taken, {columns}) SELECT cluster, ?, taken, {columns}"
        f" FROM user_rollups {owned} ON CONFLICT (cluster, user_name, taken) DO UPDATE SET {merged}",
        (alias, *parameters),
    )
    taken = f"SELECT since FROM user_allocations {owned}"
    db.execute(f"DELETE FROM user_allocations {owned} AND since IN ({taken})", (*parameters, cluster, alias))
    db.execute(f"UPDATE user_allocations SET user_name = ? {owned}", (alias, *parameters))
    return db.execute(f"DELETE FROM user_rollups {owned}", parameters)


def _drop_findings(db: Database, cluster: str, forgotten: Forgotten) -> int:
    sql = "SELECT id, opened, message FROM findings WHERE cluster = ? AND (user_name IS NOT NULL OR job IS NULL)"
    keys: list[Row] = [
        (cluster, name, opened)
        for rows in db.stream(sql, (cluster,), 5000)
        for name, opened, message in rows
        if forgotten.is_named_in(msgspec.json.decode(message, type=Finding))
    ]
    for key in keys:
        db.execute("DELETE FROM findings WHERE cluster = ? AND id = ? AND opened = ?", key)
    kept = "SELECT 1 FROM findings WHERE (cluster, id, opened) = (subjects.cluster, subjects.id, subjects.opened)"
    db.execute(f"DELETE FROM finding_subjects AS subjects WHERE cluster = ? AND NOT EXISTS ({kept})", (cluster,))
    return len(keys)


def _rename_undo_notes(db: Database, cluster: str, names: Sequence[str], alias: str) -> None:
    """An import keeps the rows that it replaced, and undoing it would bring them back."""

    def renamed(row: dict[str, Any]) -> dict[str, Any]:
        row = row | ({"cancelled_by": alias} if row.get("cancelled_by") in names else {})
        if str(row.get("user_name", row.get("uid"))) not in names:
            return row
        account = {"account": alias} if row.get("account") in names[:1] else {}
        return (
            {name: value for name, value in row.items() if name not in (*PERSONAL, "steps")}
            | {"user_name": alias}
            | account
        )

    this = "cluster = ? AND number = ? AND batch = ?"
    for key in db.query(
        "SELECT cluster, number, batch FROM import_changes WHERE cluster = ? AND replaced <> '[]'", (cluster,)
    ):
        rows = orjson.loads(db.query(f"SELECT replaced FROM import_changes WHERE {this}", key)[0][0])
        db.execute(
            f"UPDATE import_changes SET replaced = ? WHERE {this}", (json_parameter([*map(renamed, rows)]), *key)
        )
