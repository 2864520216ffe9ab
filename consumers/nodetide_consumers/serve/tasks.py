"""A job's or an array's tasks, each from live state or from the store, whichever knows more of it."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide_consumers.model.job_totals import job_state, run_state
from nodetide_consumers.model.joined import LiveJob
from nodetide_schemas.history import Run
from nodetide_schemas.state import JobState

MOST_TASKS = 1000
"""A larger array is summarised."""


class Tasks(NamedTuple):
    states: list[JobState]
    """In the order in which they started."""
    stored: dict[str, Run]
    """The latest runs of those that are taken from the store."""


def merge_tasks(live_jobs: Iterable[LiveJob], runs: Iterable[Run], now: int) -> Tasks:
    """`runs` are oldest first."""
    stored = {run.id: run for run in runs}
    states = []
    for live_job in live_jobs:
        record = run.job if (run := stored.get(live_job.id)) else None
        if record is None or not is_superseded(live_job, record.start, record.end):
            states.append(job_state(live_job))
            stored.pop(live_job.id, None)
    states += [run_state(run, now) for run in stored.values()]
    return Tasks(sorted(states, key=lambda task: start_order(task.start, task.id)), stored)


def start_order(start: int | None, job_id: str) -> tuple[bool, int, str]:
    return not start, start or 0, job_id


def is_superseded(live_job: LiveJob, stored_start: int | None, stored_end: int | None) -> bool:
    """The scheduler lists a job for a while after its end, but by then the store knows more about it."""
    scheduled = live_job.scheduled
    if stored_end is None or scheduled is None or live_job.parts:
        return False
    is_waiting = scheduled.state == "pending" or scheduled.held
    return not is_waiting and (stored_start or 0) >= (scheduled.start or 0)
