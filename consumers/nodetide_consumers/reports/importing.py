"""Stores the finished runs that a file held."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide_consumers.store import Store
from nodetide_schemas.scheduler import ACTIVE_STATES, FinishedRun, Job

_RUNS_AT_ONCE = 20_000
_UNFINISHED = ACTIVE_STATES | {"pending", "unknown"}


class Imported(NamedTuple):
    new: int
    known: int
    unfinished: int
    undated: int
    """Jobs that have ended, but whose file does not say when."""


def import_runs(store: Store, scheduler: str, records: Iterable[object]) -> Imported:
    jobs = [record for record in records if isinstance(record, Job)]
    # Dated at its own end, a run from a file never replaces the fuller record that a poller read later.
    runs = [
        FinishedRun(v=1, cluster=store.cluster, scheduler=scheduler, ts=job.end, job=job)
        for job in jobs
        if job.end is not None
    ]
    new = sum(store.write_runs(runs[first : first + _RUNS_AT_ONCE]) for first in range(0, len(runs), _RUNS_AT_ONCE))
    unfinished = sum(job.end is None and job.state in _UNFINISHED for job in jobs)
    return Imported(new, len(runs) - new, unfinished, len(jobs) - len(runs) - unfinished)
