"""Removes what has been kept for long enough."""

from nodetide_consumers.store.database import DAY_MS, RAW_TABLES, ROLLUP_TABLES, Database
from nodetide_consumers.store.migrate import write_transaction


def expire(db: Database, cluster: str, raw_before: int, rollups_before: int) -> bool:
    """Remove some of what is older than these times. Return whether more may remain."""
    more = False
    for table in RAW_TABLES:
        with write_transaction(db):
            if db.exclude_writers(table, cluster, raw_before):
                # A late sample stays until it is in the roll-ups, however old it is.
                sql = "SELECT COALESCE(MIN(first_taken), ?) FROM pending_batches WHERE cluster = ?"
                more |= db.expire(table, cluster, min(raw_before, db.query(sql, (raw_before, cluster))[0][0]))
    for table in ROLLUP_TABLES:
        with write_transaction(db):
            if db.exclude_writers(table, cluster, rollups_before):
                more |= db.expire(table, cluster, rollups_before)
    with write_transaction(db):
        sql = "UPDATE clusters SET raw_since = ? WHERE cluster = ? AND COALESCE(raw_since, 0) < ?"
        db.execute(sql, (raw_before, cluster, raw_before))
        for table in ("node_states", "user_allocations"):
            db.execute(f"DELETE FROM {table} WHERE cluster = ? AND until < ?", (cluster, rollups_before))
        # Summaries are kept for ever, so `agent_epochs` must outlast any message that could be read again.
        forget_before = min(raw_before, rollups_before) - 366 * DAY_MS
        db.execute("DELETE FROM agent_epochs WHERE cluster = ? AND last_taken < ?", (cluster, forget_before))
    return more
