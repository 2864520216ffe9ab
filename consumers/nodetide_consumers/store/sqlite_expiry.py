"""Deletes SQLite's old rows by way of indexes, so that the cost follows what is deleted."""

from collections import Counter

from nodetide_consumers.store.database import ROLLUP_TABLES, Database, Removed

_ROLLED_UP = "batch NOT IN (SELECT batch FROM pending_batches)"


def expire_rows(db: Database, table: str, cluster: str, before: int, most: int) -> Removed:
    """Delete about `most` rows. The rows of a sample's jobs and GPUs go with its node's."""
    if table in ROLLUP_TABLES:
        deleted = _delete(db, table, "cluster = ? AND taken < ?", (cluster, before), most)
    elif table == "node_samples":
        return _expire_samples(db, cluster, before, most)
    elif table == "job_samples":
        # 0.1.0 deleted node rows first, so it may have left job rows that no node row leads to.
        first_batch = "COALESCE((SELECT MIN(batch) FROM node_samples), (SELECT MAX(batch) + 1 FROM job_samples))"
        deleted = _delete(db, table, f"batch < {first_batch} AND +cluster = ? AND taken < ?", (cluster, before), most)
    else:
        deleted = 0
    return Removed(Counter({f"rows of {table}": deleted}), deleted == most)


def _delete(db: Database, table: str, where: str, parameters: tuple[str, int], most: int) -> int:
    rows = f"SELECT rowid FROM {table} WHERE {where} LIMIT {most}"
    return db.execute(f"DELETE FROM {table} WHERE rowid IN ({rows})", parameters)


def _expire_samples(db: Database, cluster: str, before: int, most: int) -> Removed:
    due = f"FROM node_samples INDEXED BY node_samples_taken WHERE cluster = ?1 AND taken < ?2 AND {_ROLLED_UP}"
    last = db.query(f"SELECT taken {due} ORDER BY taken LIMIT 1 OFFSET {most}", (cluster, before))
    chunk = cluster, last[0][0] + 1 if last else before
    rows = {
        "job_samples": f"batch IN (SELECT batch {due}) AND taken < ?2",
        "gpu_samples": f"cluster = ?1 AND node IN (SELECT node {due}) AND taken < ?2",
        "node_samples": f"rowid IN (SELECT rowid {due})",
    }
    counts = {
        f"rows of {table}": db.execute(f"DELETE FROM {table} WHERE {where}", chunk) for table, where in rows.items()
    }
    return Removed(Counter(counts), bool(last))
