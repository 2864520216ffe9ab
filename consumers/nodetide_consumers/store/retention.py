"""Removes what has been kept for long enough."""

from collections import Counter

from nodetide_consumers.store.database import DAY_MS, RAW_TABLES, ROLLUP_TABLES, Database, Removed
from nodetide_consumers.store.migrate import write_transaction
from nodetide_consumers.store.snapshots import SOURCES


def expire(db: Database, cluster: str, raw_before: int, rollups_before: int) -> Removed:
    """Remove some of what is older than these times. A late sample stays until it is in the roll-ups."""
    counts: Counter[str] = Counter()
    more = False
    for table in RAW_TABLES + ROLLUP_TABLES:
        before = raw_before if table in RAW_TABLES else rollups_before
        with write_transaction(db):
            removed = db.expire(table, cluster, before)
        counts += removed.counts
        more |= removed.more
    with write_transaction(db):
        sql = "UPDATE clusters SET raw_since = ? WHERE cluster = ? AND COALESCE(raw_since, 0) < ?"
        db.execute(sql, (raw_before, cluster, raw_before))
        for table in (*SOURCES, "poller_gaps"):
            sql = f"DELETE FROM {table} WHERE cluster = ? AND until < ?"
            counts[f"rows of {table}"] = db.execute(sql, (cluster, rollups_before))
        # Summaries are kept for ever, so `agent_epochs` must outlast any message that could be read again.
        forget_before = min(raw_before, rollups_before) - 366 * DAY_MS
        sql = "DELETE FROM agent_epochs WHERE cluster = ? AND last_taken < ?"
        counts["rows of agent_epochs"] = db.execute(sql, (cluster, forget_before))
    return Removed(+counts, more)
