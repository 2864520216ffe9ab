"""Joins the rows of a run that was stored under several keys.

Saved accounting often lacks the submit time, or one of an array task's two ids, and `sacct -T` clips a run's times to
its period. And 0.1.0 stored the run that follows a Slurm resize with the start of the run before it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nodetide_consumers.model.job_runs import RESTARTED_STATES
from nodetide_consumers.store.database import Database, Row
from nodetide_consumers.store.run_merge import absorb


class _Stored(NamedTuple):
    job: str
    submitted: int
    started: int
    ended: int
    display_id: str | None
    state: str
    may_be_clipped: bool

    @property
    def start(self) -> int:
        """No run starts before it is submitted, so such a row duplicates the one that starts at its submit time."""
        return max(self.started, self.submitted) if self.started else 0


def drop_duplicate_runs(db: Database, cluster: str, job_ids: Collection[str]) -> int:
    """Of accounting's rows that are of one run, keep the best identified. Return how many went."""
    wanted, ids = db.one_of(job_ids)
    select = (
        "SELECT job, submitted, started, ended, display_id, state, scheduler = 'slurm' AND recorded = ended FROM runs"
        " WHERE cluster = ? AND source = 'accounting'"
    )
    sql = f"{select} AND job {wanted} UNION {select} AND display_id {wanted}"
    rows = [_Stored._make(row) for row in db.query(sql, (cluster, ids) * 2)]
    shown_as = {(row.job, row.ended): row.display_id for row in rows if row.display_id}
    by_shown_id = defaultdict(list)
    for row in rows:
        by_shown_id[row.display_id or shown_as.get((row.job, row.ended), row.job)].append(row)
    pairs = [
        (_key(cluster, other), _key(cluster, best))
        for alike in by_shown_id.values()
        if len(alike) > 1
        for best, *others in _by_run(alike)
        for other in others
    ]
    absorb(db, pairs)
    return len(pairs)


def _key(cluster: str, row: _Stored) -> Row:
    return cluster, row.job, row.submitted, row.started


def _by_run(rows: list[_Stored]) -> Iterator[list[_Stored]]:
    """Give each run's rows, with the one to keep first."""
    runs: list[list[_Stored]] = []
    for row in sorted(rows, key=lambda row: (row.start, row.ended, -row.submitted)):
        # Two submit times that are both known and differ are two runs, as after a requeue.
        candidates = (run for run in runs if len({each.submitted for each in (*run, row)} - {0}) <= 1)
        run = next((run for run in candidates if any(_is_same_run(each, row) for each in run)), None)
        if run is None:
            runs.append([row])
        else:
            run.append(row)
    for run in runs:
        yield sorted(run, key=_preference, reverse=True)


def _preference(row: _Stored) -> tuple[bool, int, bool, int, int, str]:
    is_raw_id = row.display_id not in (None, row.job)
    return not row.may_be_clipped, -row.start, is_raw_id, row.submitted, row.started, row.job


def _is_same_run(first: _Stored, later: _Stored) -> bool:
    if (first.start, first.ended) == (later.start, later.ended):
        return True
    if not (first.start and (first.may_be_clipped or later.may_be_clipped)):
        return False
    if later.start < first.ended:
        return True
    if first.state in RESTARTED_STATES and first.state != later.state:
        return False
    # Slurm gives each run of a job a submit time of its own, and only after a resize does the next start at once.
    return 0 != first.submitted == later.submitted or (later.start == first.ended and first.state != "resized")
