"""Stores the finished runs that a file held."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from nodetide_consumers.store import Store
from nodetide_schemas.scheduler import ACTIVE_STATES, FinishedRun, Job

_RUNS_AT_ONCE = 5000
_UNFINISHED = ACTIVE_STATES | {"pending", "unknown"}


class Imported(NamedTuple):
    new: int
    known: int
    unfinished: int
    undated: int
    """Jobs that have ended, but whose file does not say when."""
    number: int | None
    """By which it can be undone. None if it stored nothing."""


def import_runs(store: Store, file: str, scheduler: str, records: Iterable[object]) -> Imported:
    jobs = (record for record in records if isinstance(record, Job))
    new = ended = unfinished = undated = 0
    number = None
    while batch := list(itertools.islice(jobs, _RUNS_AT_ONCE)):
        # Dated at its own end, a run from a file never replaces the fuller record that a poller read later.
        runs = [
            FinishedRun(v=1, cluster=store.cluster, scheduler=scheduler, ts=job.end, job=job)
            for job in batch
            if job.end is not None
        ]
        if runs:
            number = number or store.begin_import(file)
            new += store.write_imported(number, runs)
        ended += len(runs)
        unfinished += sum(job.end is None and job.state in _UNFINISHED for job in batch)
        undated += sum(job.end is None and job.state not in _UNFINISHED for job in batch)
    return Imported(new, ended - new, unfinished, undated, number)
