"""Removes the second row of a run that was stored under two keys.

Saved accounting often lacks the submit time, or an array task's canonical id. And 0.1.0 stored the run that follows a
Slurm resize with the start of the run before it.
"""

from collections import defaultdict
from collections.abc import Collection

from nodetide_consumers.store.database import Database, Row


def drop_duplicate_runs(db: Database, cluster: str, shown_ids: Collection[str]) -> int:
    """Of accounting's rows with one shown id, start and end, keep the best identified. Return how many went."""
    wanted, ids = db.one_of(shown_ids)
    select = "SELECT job, submitted, started, ended, display_id FROM runs WHERE cluster = ? AND source = 'accounting'"
    rows = db.query(f"{select} AND job {wanted} UNION {select} AND display_id {wanted}", (cluster, ids) * 2)
    alike: dict[Row, list[tuple[bool, int, int, str]]] = defaultdict(list)
    for job, submitted, started, ended, display_id in rows:
        # No run starts before it is submitted, so such a row duplicates the one that starts at its submit time.
        start = max(started, submitted) if started else 0
        alike[display_id or job, start, ended].append((display_id not in (None, job), submitted, started, job))
    dropped = 0
    for duplicates in alike.values():
        (_, best_submitted, _, _), *others = sorted(duplicates, reverse=True)
        for _, submitted, started, job in others:
            # Two submit times that are both known and differ are two runs, as after a requeue.
            if submitted == best_submitted or 0 in (submitted, best_submitted):
                sql = "DELETE FROM runs WHERE cluster = ? AND job = ? AND submitted = ? AND started = ?"
                dropped += db.execute(sql, (cluster, job, submitted, started))
    return dropped
