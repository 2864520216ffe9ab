"""Adds raw rows to the roll-ups, each exactly once.

Every write of samples is a batch, listed in `pending_batches` until it is rolled up. Waiting until five minutes are
over means that a roll-up row is written about once, not once for each sample. Reads add in what is still pending.
"""

from collections.abc import Sequence

from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import ROLLUP_TABLES, Database
from nodetide_consumers.store.insides import roll_up_looks
from nodetide_consumers.store.migrate import write_transaction
from nodetide_consumers.store.run_keys import OWNER
from nodetide_consumers.store.runs import has_pending_runs, reconcile_pending, reconcile_soon

_ROWS_AT_ONCE = 3_000_000
_JOB_AND_LIFE = list(dict.fromkeys(m.JOB_AGGREGATES + m.LIFE_AGGREGATES))


def roll_up(db: Database, cluster: str, before: int) -> bool:
    """Roll up batches that begin before a time. Return whether there are more."""
    more = _roll_up_due(db, cluster, before)
    while has_pending_runs(db, cluster):
        with write_transaction(db):
            if not db.lock(f"rollup {cluster}", wait=False):
                return False
            reconcile_pending(db, cluster)
    return more


def _roll_up_due(db: Database, cluster: str, before: int) -> bool:
    with db.snapshot():
        batches, more = _due_batches(db, cluster, before)
        if not batches:
            return False
        days = db.query(f"SELECT DISTINCT {m.floor_to(86_400_000)} FROM node_samples WHERE {_among(batches)}")
    db.make_room(ROLLUP_TABLES, [day for (day,) in days])
    with write_transaction(db):
        if not db.lock(f"rollup {cluster}", wait=False):
            return False
        # Another sink may have done some of them meanwhile.
        if batches := [batch for (batch,) in db.query(f"SELECT batch FROM pending_batches WHERE {_among(batches)}")]:
            _roll_up_batches(db, cluster, _among(batches))
    return more


def _due_batches(db: Database, cluster: str, before: int) -> tuple[list[int], bool]:
    sql = "SELECT batch, row_count FROM pending_batches WHERE cluster = ? AND first_taken < ? ORDER BY batch"
    batches: list[int] = []
    rows = 0
    for batch, row_count in db.query(sql, (cluster, before)):
        if rows >= _ROWS_AT_ONCE:
            return batches, True
        batches.append(batch)
        rows += row_count
    return batches, False


def _among(batches: Sequence[int]) -> str:
    return f"batch IN ({', '.join(map(str, batches))})"


def _roll_up_batches(db: Database, cluster: str, batches: str) -> None:
    five_minutes, minute = m.floor_to(m.ROLLUP_MS), m.floor_to(m.USER_ROLLUP_MS)
    nodes = f"SELECT ?, node, {five_minutes}, {m.of_raw(m.NODE_AGGREGATES)} FROM node_samples WHERE {batches}"
    db.execute(_merge("node_rollups", "node, taken", m.NODE_AGGREGATES, f"{nodes} GROUP BY 2, 3"), (cluster,))
    users = f"SELECT ?, {OWNER}, {minute}, {m.of_raw(m.USER_AGGREGATES)} FROM job_samples WHERE {batches}"
    users += f" AND {OWNER} IS NOT NULL AND {m.counts_for_owner(db, cluster)} GROUP BY 2, 3"
    db.execute(_merge("user_rollups", "user_name, taken", m.USER_AGGREGATES, users), (cluster,))

    # One pass over the job samples serves both of their tables.
    rolled = f"SELECT job, node, since, {five_minutes} AS period, {m.of_raw(_JOB_AND_LIFE)} FROM job_samples"
    rolled += f" WHERE {batches} GROUP BY 1, 2, 3, 4"
    jobs = f"SELECT ?, job, period, node, since, {m.names(m.JOB_AGGREGATES)} FROM rolled WHERE true"
    lives = f"SELECT ?, job, node, since, {m.merged(m.LIFE_AGGREGATES)} FROM rolled GROUP BY 2, 3, 4"
    merges = [
        (_merge("job_rollups", "job, taken, node, since", m.JOB_AGGREGATES, jobs), (cluster,)),
        (_merge("job_lives", "job, node, since", m.LIFE_AGGREGATES, lives), (cluster,)),
    ]
    job_ids = [job for (job,) in db.with_rows("rolled", rolled, merges, "SELECT DISTINCT job FROM rolled")]
    roll_up_looks(db, cluster, batches)
    db.execute(f"DELETE FROM pending_batches WHERE {batches}")
    reconcile_soon(db, cluster, job_ids)


def _merge(table: str, keys: str, aggregates: list[m.Aggregate], select: str) -> str:
    return (
        f"INSERT INTO {table} (cluster, {keys}, {m.names(aggregates)}) {select} ON CONFLICT (cluster, {keys})"
        f" DO UPDATE SET {', '.join(aggregate.merged_into(table) for aggregate in aggregates)}"
    )
