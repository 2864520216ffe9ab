"""Puts together the review that `nodetide job` and the job's web page both show."""

import shlex
from collections import Counter
from collections.abc import Sequence

from nodetide_consumers.advice.efficiency import efficiencies
from nodetide_consumers.advice.options import submit_command
from nodetide_consumers.advice.outcome import FAILED_STATES, outcome
from nodetide_consumers.advice.sizing import next_request
from nodetide_consumers.advice.use import RunUse, run_uses
from nodetide_consumers.wording import counted
from nodetide_schemas.review import JobReview
from nodetide_schemas.state import JobDetail, SchedulerHealth


def review_job(detail: JobDetail, scheduler: SchedulerHealth | None, now: int) -> JobReview:
    runs = run_uses(detail, now)
    failed = [run for run in runs if run.job.state in FAILED_STATES]
    review = JobReview(outcome=outcome(runs[0], now), failed=bool(failed), nodes=runs[0].nodes)
    if detail.tasks:
        review.nodes = []
        review.task_states = _task_states(runs)
        review.outcome = _array_outcome(review.task_states, failed, runs, now)
    started = [run for run in runs if run.job.start is not None and run.job.state != "pending"]
    if started:
        review.efficiency = efficiencies(started)
    # A process session asked for nothing, so there is nothing to ask for differently.
    if started and (started[-1].cpus_alloc or started[-1].mem_alloc):
        request = next_request(started)
        command = submit_command(request, scheduler)
        review.advice, review.options, review.command_line = request.reasons, command[1:], shlex.join(command) or None
    return review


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
