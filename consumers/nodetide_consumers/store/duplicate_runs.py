"""Joins the two rows of a run that was stored under two keys.

Saved accounting often lacks the submit time, or one of an array task's two ids. And 0.1.0 stored the run that follows a
Slurm resize with the start of the run before it.
"""

from collections import defaultdict
from collections.abc import Collection

from nodetide_consumers.store.database import Database, Row
from nodetide_consumers.store.run_merge import absorb


def drop_duplicate_runs(db: Database, cluster: str, job_ids: Collection[str]) -> int:
    """Of accounting's rows with one shown id, start and end, keep the best identified. Return how many went."""
    wanted, ids = db.one_of(job_ids)
    select = "SELECT job, submitted, started, ended, display_id FROM runs WHERE cluster = ? AND source = 'accounting'"
    rows = db.query(f"{select} AND job {wanted} UNION {select} AND display_id {wanted}", (cluster, ids) * 2)
    alike: dict[Row, list[tuple[bool, int, int, str]]] = defaultdict(list)
    shown_as = {(job, ended): display_id for job, _, _, ended, display_id in rows if display_id}
    for job, submitted, started, ended, display_id in rows:
        # No run starts before it is submitted, so such a row duplicates the one that starts at its submit time.
        start = max(started, submitted) if started else 0
        shown = display_id or shown_as.get((job, ended), job)
        alike[shown, start, ended].append((display_id not in (None, job), submitted, started, job))
    pairs = []
    for duplicates in alike.values():
        (_, best_submitted, best_started, best_job), *others = sorted(duplicates, reverse=True)
        for _, submitted, started, job in others:
            # Two submit times that are both known and differ are two runs, as after a requeue.
            if submitted == best_submitted or 0 in (submitted, best_submitted):
                pairs.append(((cluster, job, submitted, started), (cluster, best_job, best_submitted, best_started)))
    absorb(db, pairs)
    return len(pairs)
