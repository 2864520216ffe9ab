"""Puts together the review that `nodetide job` and the job's web page both show."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nodetide_consumers.advice.efficiency import efficiencies
from nodetide_consumers.advice.options import Syntax, syntax_of
from nodetide_consumers.advice.outcome import FAILED_STATES, earlier_outcome, outcome
from nodetide_consumers.advice.runs import run_before, run_uses
from nodetide_consumers.advice.sizing import Request, next_request
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import counted
from nodetide_schemas.review import JobReview
from nodetide_schemas.state import JobDetail, SchedulerHealth


class ArrayTotals(NamedTuple):
    """Of all the tasks of an array that is too large to load."""

    records: int
    states: dict[str, int]
    mean_cpus: tuple[float, float] | None
    """Used and held."""


def review_job(
    detail: JobDetail, scheduler: SchedulerHealth | None, now: int, totals: ArrayTotals | None = None
) -> JobReview:
    runs = run_uses(detail, now)
    failed = [run for run in runs if run.job.state in FAILED_STATES]
    review = JobReview(outcome=outcome(runs[0], now), failed=bool(failed), nodes=runs[0].nodes)
    if detail.tasks:
        review.nodes = []
        review.task_states = totals.states if totals else _task_states(runs)
        review.outcome = _array_outcome(review.task_states, failed, runs, now)
    elif runs[0].job.state == "pending" and (before := run_before(runs[0].job, detail, now)):
        review.outcome += f" {earlier_outcome(before, now)}"
    started = [run for run in runs if run.job.start is not None and run.job.state != "pending"]
    if started:
        review.efficiency = efficiencies(started, totals.mean_cpus if totals else None, bool(detail.tasks_omitted))
    # A process session asked for nothing, so there is nothing to ask for differently.
    if started and (started[-1].cpus_alloc or started[-1].mem_alloc):
        _add_advice(review, next_request(started), syntax_of(scheduler))
    return review


def _add_advice(review: JobReview, request: Request, syntax: Syntax | None) -> None:
    review.advice = request.reasons
    if syntax is not None and (options := syntax.options(request)):
        review.options, review.command_line = options, shlex.join([syntax.program, *options])
        caveats = [text for start, text in syntax.caveats.items() if any(word.startswith(start) for word in options)]
        review.caveat = " ".join(caveats) or None


def _task_states(runs: Sequence[RunUse]) -> dict[str, int]:
    states: Counter[str] = Counter()
    for run in runs:
        states[run.job.state] += run.job.count
    return dict(states.most_common())


def _array_outcome(states: dict[str, int], failed: Sequence[RunUse], runs: Sequence[RunUse], now: int) -> str:
    tally = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in states.items())
    text = f"An array of {counted(sum(states.values()), 'task')}: {tally}."
    if failed:
        return f"{text} Task {failed[0].job.display_id or failed[0].job.id}: {outcome(failed[0], now)}"
    waiting = next((run for run in runs if run.job.state == "pending"), None)
    return f"{text} {outcome(waiting, now)}" if waiting else text
