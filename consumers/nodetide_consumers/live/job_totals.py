"""A job's values, summed over its nodes."""

from nodetide_consumers.model.arithmetic import ratio, total
from nodetide_consumers.model.joined import JobPart, LiveJob
from nodetide_schemas.history import Run
from nodetide_schemas.sample import StrayUse
from nodetide_schemas.scheduler import Allocation, Job
from nodetide_schemas.state import JobState, PartState

_SUMMED = {
    "cpus_used": "cpus_used",
    "cpu_s": "cpu_s",
    "mem_used": "mem",
    "mem_cache": "mem_cache",
    "mem_swap": "mem_swap",
    "power_w": "power_w",
    "energy_j": "energy_j",
    "oom_kills": "oom_kills",
}


def job_state(job: LiveJob) -> JobState:
    state = _unscheduled_state(job) if job.scheduled is None else _scheduled_state(job.scheduled)
    state.user = job.user
    if job.parts:
        _add_measured(state, job)
    elif job.scheduled is not None and job.scheduled.end is not None:
        _add_accounted(state, job.scheduled)
    return state


def run_state(run: Run) -> JobState:
    """Summarise a stored run. Accounting's CPU time wins over what agents measured."""
    job, usage = run.job, run.usage
    if job is not None:
        state = _scheduled_state(job)
    else:
        state = JobState(id=run.id, name=run.name, state="unknown", nodes=len(run.by_node))
    state.user = run.user
    if usage is not None:
        state.start = state.start or usage.first_taken
        state.end = state.end if job else usage.last_taken
        state.nodes_reporting, state.cpus_alloc = len(run.by_node), state.cpus_alloc or usage.cpus
        state.cpus_used, state.cpu_s, state.mem_used = usage.cpus_used, usage.cpu_s, usage.mem_peak
        state.gpu_mem, state.energy_j, state.oom_kills = usage.gpu_mem_peak, usage.energy_j, usage.oom_kills
        if state.nodes_reporting >= (state.nodes or 1):
            state.cpu_efficiency = ratio(state.cpus_used, state.cpus_alloc)
            state.mem_efficiency = ratio(state.mem_used, state.mem_alloc)
    if job is not None and job.cpu_s is not None:
        _add_accounted(state, job)
    return state


def part_state(part: JobPart, user: str | None) -> PartState:
    gpus = part.gpus.named
    return PartState(
        job=part.measured.id,
        node=part.node.name,
        user=user,
        cpus_alloc=part.cpus,
        cpu_efficiency=ratio(part.measured.cpus_used, part.cpus),
        mem_alloc=part.mem,
        gpus_alloc=(part.allocation and part.allocation.gpus) or len(gpus) or None,
        gpus=gpus,
        measured=part.measured,
    )


def unnamed_state(use: StrayUse) -> JobState:
    """Stand in for jobs whose ids cannot be read yet. The state adds their use to totals, but no running job."""
    return JobState(id="", user=use.user or str(use.uid), state="unknown", cpus_used=use.cpus_used, mem_used=use.mem)


def unreported_part_state(job: Job, held: Allocation) -> PartState:
    return PartState(
        job=job.id, node=held.node, user=job.user, cpus_alloc=held.cpus, mem_alloc=held.mem, gpus_alloc=held.gpus
    )


def _scheduled_state(job: Job) -> JobState:
    return JobState(
        id=job.id,
        display_id=job.display_id,
        array_id=job.array_id,
        count=job.count,
        name=job.name,
        account=job.account,
        queues=job.queues,
        state=job.state,
        reason=job.reason,
        submit=job.submit,
        start=job.start,
        end=job.end,
        time_limit=job.time_limit,
        nodes=len(job.allocations) or job.nodes,
        cpus_alloc=job.cpus,
        mem_alloc=job.mem,
        gpus_alloc=job.gpus,
    )


def _unscheduled_state(job: LiveJob) -> JobState:
    first = min([part.measured for part in job.parts], key=lambda measured: measured.since)
    return JobState(
        id=job.id, name=first.name, state="running", start=first.since, nodes=job.nodes_reporting, unlisted=job.unlisted
    )


def _add_accounted(state: JobState, job: Job) -> None:
    state.cpu_s = job.cpu_s
    state.cpu_efficiency = ratio(job.cpu_s, (job.cpus or 0) * (job.time_used or 0))


def _add_measured(state: JobState, job: LiveJob) -> None:
    parts, whole = job.parts, job.is_whole
    if len(parts) == 1:  # most jobs, and several times faster than summing
        only = parts[0].measured
        state.cpus_used, state.cpu_s, state.oom_kills = only.cpus_used, only.cpu_s, only.oom_kills
        state.mem_used, state.mem_cache, state.mem_swap = only.mem, only.mem_cache, only.mem_swap
        state.power_w, state.energy_j = only.power_w, only.energy_j
        knows_cpus = knows_mem = whole
        has_gpus = bool(only.gpus)
    else:
        samples = [part.measured for part in parts]
        for name, measured_name in _SUMMED.items():
            setattr(state, name, total([getattr(sample, measured_name) for sample in samples]))
        knows_cpus = whole and None not in [sample.cpus_used for sample in samples]
        knows_mem = whole and None not in [sample.mem for sample in samples]
        has_gpus = any(sample.gpus for sample in samples)
    state.nodes_reporting = job.nodes_reporting
    if whole and not state.cpus_alloc and None not in (cpus := [part.cpus for part in parts]):
        state.cpus_alloc = total(cpus)
    if whole and not state.mem_alloc and None not in (memory := [part.mem for part in parts]):
        state.mem_alloc = total(memory)
    if knows_cpus:
        state.cpu_efficiency = ratio(state.cpus_used, state.cpus_alloc)
    if knows_mem and state.mem_used is not None:
        state.mem_efficiency = ratio(state.mem_used + (state.mem_swap or 0), state.mem_alloc)
    if has_gpus or state.gpus_alloc:
        _add_gpus(state, parts, whole)


def _add_gpus(state: JobState, parts: list[JobPart], whole: bool) -> None:
    held = [part.gpus for part in parts]
    used = [gpus.used for gpus in held if gpus.named or gpus.unnamed]
    state.gpus_used = total(used)
    state.gpu_mem = total(use.mem for part in parts for use in part.measured.gpus or ())
    if state.gpus_alloc is None:
        state.gpus_alloc = sum(len(gpus.named) for gpus in held)
    if whole and None not in used:
        state.gpu_efficiency = ratio(state.gpus_used, state.gpus_alloc)
