"""Adds the diagnosis, the steps and the programs to a job's review."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from nodetide_consumers.advice.diagnosis import diagnose, what_is_not_told
from nodetide_consumers.advice.node_looks import NodeLooks, node_looks
from nodetide_consumers.model.arithmetic import storable_total
from nodetide_consumers.model.inside_summary import most_used
from nodetide_consumers.model.run_use import RunUse
from nodetide_schemas.history import Run
from nodetide_schemas.inside import InsideSummary, ProgramSeen, StepSeen
from nodetide_schemas.limits import MAX_STEPS_OF_A_RUN
from nodetide_schemas.review import Diagnosis, JobReview
from nodetide_schemas.scheduler import JobStep
from nodetide_schemas.state import JobDetail

Insides = Mapping[str, Mapping[str, InsideSummary]]
"""What the store has seen inside runs, by job id and then by node."""

_MOST_TASKS_DIAGNOSED = 20


def runs_to_look_inside(detail: JobDetail) -> list[Run]:
    """Return the stored run of the job, or those of an array's latest tasks."""
    starts = {task.id: task.start for task in detail.tasks or [detail.job]}
    current = {
        run.id: run
        for run in detail.runs
        if run.usage and run.id in starts and (run.job is None or run.job.start == starts[run.id])
    }
    return list(current.values())[-_MOST_TASKS_DIAGNOSED:]


def add_inside(review: JobReview, detail: JobDetail, started: Sequence[RunUse], insides: Insides, now: int) -> None:
    names = {run.id: run.node_names for run in detail.runs}
    watched = [run for run in started if insides.get(run.job.id)] or started[:_MOST_TASKS_DIAGNOSED]
    looks = [
        node_looks(run, insides.get(run.job.id, {}), names.get(run.job.id, {}), detail.parts, now) for run in watched
    ]
    review.programs = _programs([node for nodes in looks for node in nodes], side_by_side=not detail.tasks)
    if detail.tasks:
        review.diagnosis = _of_tasks(watched, looks)
        return
    run, nodes = watched[0], looks[0]
    review.diagnosis, review.steps = diagnose(run, nodes), run.job.steps or _steps(nodes)
    review.diagnosis_note = None if review.diagnosis else what_is_not_told(run, nodes)


def _of_tasks(runs: Sequence[RunUse], looks: Sequence[Sequence[NodeLooks]]) -> list[Diagnosis]:
    by_cause: dict[str, list[tuple[RunUse, Diagnosis]]] = defaultdict(list)
    for run, nodes in zip(runs, looks, strict=True):
        for diagnosis in diagnose(run, nodes):
            by_cause[diagnosis.cause].append((run, diagnosis))
    found = []
    for (run, diagnosis), *others in sorted(by_cause.values(), key=len, reverse=True):
        alike = f", and {len(others)} more of the {len(runs)} that were examined" if others else ""
        summary = f"In {run.job.display_id or run.job.id}{alike}: {diagnosis.summary}"
        found.append(replace(diagnosis, summary=summary, evidence=diagnosis.evidence | {"tasks": 1 + len(others)}))
    return found


def _steps(nodes: Sequence[NodeLooks]) -> list[JobStep]:
    by_name: dict[str, list[StepSeen]] = defaultdict(list)
    for node in nodes:
        for step in node.summary.steps:
            by_name[step.name].append(step)
    running = {step.name for node in nodes if node.latest for step in node.latest.steps}
    steps = [
        JobStep(
            name=name,
            state="running" if name in running else None,
            start=min(step.start for step in seen),
            end=max(step.last_taken for step in seen),
            cpu_s=storable_total(step.cpu_s for step in seen),
            mem_peak=storable_total(step.mem_peak for step in seen),
        )
        for name, seen in by_name.items()
    ]
    steps.sort(key=lambda step: (step.start or 0) - (step.end or 0))
    return sorted(steps[:MAX_STEPS_OF_A_RUN], key=lambda step: (step.name != "batch", step.start, step.name))


def _programs(nodes: Sequence[NodeLooks], *, side_by_side: bool) -> list[ProgramSeen]:
    """The peaks of a job's nodes add up, and those of an array's tasks do not."""
    by_name: dict[str, list[ProgramSeen]] = defaultdict(list)
    for node in nodes:
        for program in node.summary.programs:
            by_name[program.name].append(program)
    peak: Callable[[Iterable[int]], int | None] = storable_total if side_by_side else max
    return most_used(
        ProgramSeen(
            name=name,
            cpu_s=round(storable_total(each.cpu_s for each in seen) or 0, 1),
            mem_peak=peak(each.mem_peak for each in seen) or 0,
            procs_peak=peak(each.procs_peak for each in seen) or 0,
        )
        for name, seen in by_name.items()
    )
