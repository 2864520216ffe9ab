"""Puts together the review that `nodetide job` and the job's web page both show."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodetide_consumers.advice.efficiency import efficiencies, efficiencies_side_by_side
from nodetide_consumers.advice.inside_review import Insides, add_inside
from nodetide_consumers.advice.options import syntax_of
from nodetide_consumers.advice.outcome import FAILED_STATES, earlier_outcome, outcome
from nodetide_consumers.advice.request import as_asked
from nodetide_consumers.advice.runs import run_uses, runs_before
from nodetide_consumers.advice.site import Site
from nodetide_consumers.advice.sizing import resize
from nodetide_consumers.model.run_use import RunUse, record_of, run_use
from nodetide_consumers.wording import counted
from nodetide_schemas.history import Run
from nodetide_schemas.review import JobReview, NodeUse
from nodetide_schemas.state import JobDetail

_MOST_EARLIER_RUNS = 20


class ArrayTotals(NamedTuple):
    """Of all the tasks of an array that is too large to load."""

    records: int
    states: dict[str, int]
    mean_cpus: tuple[float, float] | None
    """Used and held."""


def review_job(
    detail: JobDetail,
    site: Site,
    now: int,
    totals: ArrayTotals | None = None,
    namesakes: Sequence[Run] = (),
    insides: Insides | None = None,
) -> JobReview:
    """`namesakes` are its owner's other finished runs of the same name."""
    runs = run_uses(detail, now)
    failed = [run for run in runs if run.job.state in FAILED_STATES or run.has_failed_inside]
    review = JobReview(outcome=outcome(runs[0], site, now), failed=bool(failed), nodes=runs[0].nodes)
    are_components = bool(detail.tasks and detail.job.het_id)
    if detail.tasks:
        review.nodes = []
        review.task_states = totals.states if totals else _task_states(runs)
        review.outcome = _outcome_of_all(review.task_states, failed, runs, site, now)
    else:
        review.nodes = _with_silent(review.nodes, detail)
        before = runs_before(runs[0].job, detail, now)
        review.earlier_runs = [earlier_outcome(run, site, now) for run in before[-_MOST_EARLIER_RUNS:]]
    started = [run for run in runs if run.job.start is not None and run.job.state != "pending"]
    if started:
        add_inside(review, detail, started, insides or {}, now)
    if started and are_components:
        review.efficiency = efficiencies_side_by_side(started)
        review.advice = [f"{_shown(run)}: {text}" for run in started for text in _advice_in_words(run, failed, site)]
    elif started:
        review.efficiency = efficiencies(started, totals.mean_cpus if totals else None, bool(detail.tasks_omitted))
        # A process session asked for nothing, so there is nothing to ask for differently.
        if started[-1].cpus_alloc or started[-1].mem_alloc:
            _add_advice(review, started, [run_use(record_of(run), run, (), now) for run in namesakes], site)
    return review


def _with_silent(nodes: list[NodeUse], detail: JobDetail) -> list[NodeUse]:
    silent = {part.node: part for part in detail.parts if part.measured is None and detail.job.state == "running"}
    measured = {use.node for use in nodes}
    return [replace(use, silent=True) if use.node in silent else use for use in nodes] + [
        NodeUse(
            node=node, silent=True, cpus_alloc=part.cpus_alloc, mem_alloc=part.mem_alloc, gpus_alloc=part.gpus_alloc
        )
        for node, part in silent.items()
        if node not in measured
    ]


def _add_advice(review: JobReview, runs: Sequence[RunUse], namesakes: Sequence[RunUse], site: Site) -> None:
    syntax = syntax_of(site)
    request = as_asked(runs[-1], syntax.options)
    resize(request, runs, namesakes, site)
    review.advice = request.reasons
    if options := syntax.options(request):
        review.options, review.command_line = options, shlex.join([syntax.program, *options])
        review.caveat = " ".join(syntax.caveats(request, options)) or None


def _advice_in_words(component: RunUse, failed: Sequence[RunUse], site: Site) -> list[str]:
    """Options on the command line would reach only the first component. One that fails may stop the others early."""
    if failed and not any(run is component for run in failed):
        return []
    request = as_asked(component, lambda _: [])
    resize(request, [component], (), site)
    return request.reasons


def _shown(run: RunUse) -> str:
    return f"{'Component' if run.job.het_id else 'Task'} {run.job.display_id or run.job.id}"


def _task_states(runs: Sequence[RunUse]) -> dict[str, int]:
    states: Counter[str] = Counter()
    for run in runs:
        states[run.job.state] += run.job.count
    return dict(states.most_common())


def _outcome_of_all(
    states: dict[str, int], failed: Sequence[RunUse], runs: Sequence[RunUse], site: Site, now: int
) -> str:
    tally = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in states.items())
    whole, part = ("A heterogeneous job", "component") if runs[0].job.het_id else ("An array", "task")
    text = f"{whole} of {counted(sum(states.values()), part)}: {tally}."
    if failed:
        return f"{text} {_shown(failed[0])}: {outcome(failed[0], site, now)}"
    waiting = next((run for run in runs if run.job.state == "pending"), None)
    return f"{text} {outcome(waiting, site, now)}" if waiting else text
