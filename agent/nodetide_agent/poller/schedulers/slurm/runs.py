"""The rules that make a record of accounting mean the same from sacct, from its JSON and from the database."""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide_agent.poller.schedulers.slurm import jobs
from nodetide_agent.poller.schedulers.slurm.resources import Resources
from nodetide_agent.poller.schedulers.slurm.values import Exit
from nodetide_schemas.limits import MAX_NAME_LENGTH, MAX_STEPS_OF_A_RUN
from nodetide_schemas.record import clean_text
from nodetide_schemas.scheduler import Job, JobStep

_STATES = {
    **{state: state for state in (*jobs.BASE_STATES, "requeued", "completing", "configuring")},
    "resizing": "resized",
    "revoked": "cancelled",
    "special_exit": "requeued",
    "requeue_hold": "requeued",
    "requeue_fed": "requeued",
}
_UNFINISHED = frozenset({"pending", "running", "suspended", "configuring", "completing"})
_FAILED_STEP_STATES = frozenset({"failed", "out_of_memory", "node_fail", "timeout"})


class Step(NamedTuple):
    name: str
    """`batch`, `extern` or its number."""
    state: str | None
    start: int | None = None
    end: int | None = None
    exit: Exit = Exit()
    tasks: int | None = None
    cpu_s: float | None = None
    gathered_cpu_s: float | None = None
    """The whole seconds in TRESUsageInTot, which some releases record where they leave TotalCPU at 0."""
    mem_total: int | None = None
    """The sum of its tasks' peaks."""
    mem_task: int | None = None
    """The peak of its largest task."""
    title: str | None = None


def accounting_state(word: str) -> str:
    try:
        return _STATES[word.lower()]
    except KeyError:
        raise ValueError(f"{word[:40]!r} is not a state of a Slurm job") from None


def settle_run(job: Job, allocated: Resources, requested: Resources, steps: Sequence[Step]) -> None:
    """Complete a run. Counts that it has already stand in for any that the TRES lists lack."""
    job.cpus_req = requested.cpus or job.cpus_req
    job.mem_req = requested.mem or job.mem_req
    job.nodes_req = requested.nodes or job.nodes_req
    job.gpus_req = requested.gpus
    ran = job.start is not None and job.state != "pending"
    resources = allocated if ran else requested
    job.cpus = resources.cpus or job.cpus or job.cpus_req
    job.nodes = resources.nodes or job.nodes or job.nodes_req
    job.mem = resources.mem if resources.amounts else job.mem or job.mem_req
    # By default Slurm's accounting does not track GPUs, so a list without them does not say that the job had none.
    job.gpus = resources.gpus or job.gpus
    job.gpu_models = resources.gpu_models
    if job.state in _UNFINISHED:
        job.end = job.exit_code = job.signal = job.cpu_s = None
    if job.state != "cancelled":
        job.cancelled_by = None
    # 22.05's JSON gives every exit code as 0, and sacct's text does so with 128.
    if job.state == "failed" and job.exit_code == 0 and not job.signal:
        job.exit_code = None
    job.time_suspended = job.time_suspended or None
    if not ran and job.state != "pending" and job.time_used and job.end is None:
        ran = True  # saved without its times
    if not ran:
        job.start = job.node_list = job.time_used = job.exit_code = job.signal = job.cpu_s = None
        return
    job.tres = allocated.amounts
    job.allocations = jobs.plain_allocations(job)
    _settle_times(job)
    if job.state not in _UNFINISHED:
        _settle_usage(job, steps)


def _settle_times(job: Job) -> None:
    # The run that follows a resize is submitted at the resize. Slurm 24.11 leaves it the first run's start, and so
    # counts the time before the resize a second time.
    if job.start and job.submit and job.start < job.submit <= (job.end or job.submit):
        if job.time_used is not None:
            job.time_used = max(job.time_used - (job.submit - job.start) / 1000, 0.0)
        job.start = job.submit
    if job.start and job.submit:
        job.time_waited = max(job.start - job.submit, 0) / 1000
    if job.time_used is None and job.start and job.end:
        job.time_used = max((job.end - job.start) / 1000 - (job.time_suspended or 0), 0.0)


def _settle_usage(job: Job, steps: Sequence[Step]) -> None:
    # Slurm writes 0 where it gathered nothing, and for all jobs under `sacct -X`.
    microseconds = round((job.cpu_s or sum(step.cpu_s or step.gathered_cpu_s or 0 for step in steps)) * 1e6)
    job.cpu_s = microseconds // 1000 / 1000 or None  # cut as sacct cuts it
    job.mem_peak_task = max((step.mem_task or 0 for step in steps), default=0) or None
    job.mem_peak = max(_peak(steps), job.mem_peak_task or 0) or None
    job.step_tasks = max((step.tasks or 0 for step in steps if step.name[:1].isdecimal()), default=0) or None
    if any(step.name[:1].isdecimal() for step in steps):
        _list_steps(job, [step for step in steps if step.name != "extern"])
    if failed := [step for step in steps if step.name != "extern" and _has_failed(step, job)]:
        first = min(failed, key=_blame_order)
        job.failed_step = first.name
        ended = Exit() if first.name == "batch" else first.exit  # the script's status is the job's own
        jobs.set_failed_step(job, ended, first.state if first.state in _FAILED_STEP_STATES else "failed")
    if job.state == "node_fail" and not job.failed_node and len(job.allocations) == 1:
        job.failed_node = job.allocations[0].node


def _list_steps(job: Job, steps: Sequence[Step]) -> None:
    def importance(step: Step) -> tuple[bool, int]:
        return _has_failed(step, job), (step.end or 0) - (step.start or 0)

    kept = sorted(steps, key=importance, reverse=True)[:MAX_STEPS_OF_A_RUN]
    job.steps_omitted = len(steps) - len(kept)
    job.steps = [
        JobStep(
            name=clean_text(step.name, MAX_NAME_LENGTH) or "?",
            title=clean_text(step.title, MAX_NAME_LENGTH) if step.title and step.title != step.name else None,
            state=step.state,
            start=step.start,
            end=step.end,
            exit_code=step.exit.code,
            signal=step.exit.signal,
            tasks=step.tasks,
            cpu_s=round((step.cpu_s or step.gathered_cpu_s or 0) * 1e6) // 1000 / 1000 or None,
            mem_peak=step.mem_total or None,  # sacct prints 0 for a step that ended before it was measured
        )
        for step in sorted(
            kept, key=lambda step: (step.start or 0, step.name[:1].isdecimal(), len(step.name), step.name)
        )
    ]


def _has_failed(step: Step, job: Job) -> bool:
    # Slurm calls a step that a signal ended cancelled, whether it crashed or was stopped.
    was_signalled = jobs.is_crash(step.exit) or (step.exit.signal and job.state == "failed")
    return step.state in _FAILED_STEP_STATES or bool(was_signalled)


def _blame_order(step: Step) -> tuple[bool, bool, int, str]:
    """A kill for memory comes first, since the advice turns on it. A script fails because its step did, so is last."""
    return step.state != "out_of_memory", not step.name[:1].isdecimal(), len(step.name), step.name


def _peak(steps: Sequence[Step]) -> int:
    """Steps that ran side by side add up. The batch script spans them all, but rarely works while they do."""
    changes = []
    for step in steps:
        if step.name[:1].isdecimal() and step.mem_total and step.start and step.end and step.end > step.start:
            changes += [(step.start, step.mem_total), (step.end, -step.mem_total)]
    peak = max((step.mem_total or 0 for step in steps), default=0)
    held = 0
    for _, change in sorted(changes):
        held += change
        peak = max(peak, held)
    return peak
