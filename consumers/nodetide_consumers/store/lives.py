"""Reads jobs' lives."""

from collections import defaultdict
from collections.abc import Collection

from nodetide_consumers.model.lives import Life
from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import Database

_HEAD = len(Life._fields) - 1


def read_lives(db: Database, cluster: str, job_ids: Collection[str]) -> dict[str, list[Life]]:
    """Return each job's lives, including the samples that are not yet rolled up."""
    wanted, ids = db.one_of(job_ids)
    stored = (
        f"SELECT job, node, since, {m.names(m.LIFE_AGGREGATES)} FROM {db.table('job_lives')}"
        f" WHERE cluster = ? AND job {wanted}"
    )
    (oldest_pending,) = db.query("SELECT MIN(first_taken) FROM pending_batches WHERE cluster = ?", (cluster,))[0]
    if oldest_pending is None:
        rows = db.query(stored, (cluster, ids))
    else:
        rows = db.query(
            f"SELECT job, node, since, {m.merged(m.LIFE_AGGREGATES)} FROM ({stored}"
            f" UNION ALL SELECT job, node, since, {m.of_raw(m.LIFE_AGGREGATES)} FROM {db.table('job_samples')}"
            f" WHERE cluster = ? AND job {wanted} AND taken >= ? AND {m.PENDING} GROUP BY 1, 2, 3"
            ") AS parts GROUP BY job, node, since",
            (cluster, ids, cluster, ids, oldest_pending),
        )
    lives = defaultdict(list)
    for row in rows:
        lives[row[0]].append(Life._make((*row[:_HEAD], row[_HEAD:])))
    return lives
