"""A job's summary: its present while nodes report it, and its whole run once it is stored."""

from msgspec.structs import asdict

from nodetide_consumers.model.arithmetic import ratio, total
from nodetide_consumers.model.job_runs import waiting_since
from nodetide_consumers.model.joined import JobPart, LiveJob
from nodetide_consumers.model.measures import MEASURES
from nodetide_consumers.model.present_use import whole_use
from nodetide_consumers.model.run_figures import MeasuredRun, are_all_nodes, elapsed, mean_cpus, node_count, wasted
from nodetide_consumers.model.run_use import record_of, run_use
from nodetide_consumers.model.unrolled import reading, unrolled
from nodetide_schemas.history import Run
from nodetide_schemas.past import ListedRun
from nodetide_schemas.sample import StrayUse
from nodetide_schemas.scheduler import Allocation, Job
from nodetide_schemas.state import JobState, PartState

_HOUR_S = 3600
_LISTED_AS_RECORDED = ("qos", "exit_code", "signal", "work_dir", "output_file", "mail_user")
_LIVE = {each.live: reading("sample", each.field) for each in MEASURES if each.live and each.field}
_copy_measures = unrolled("state, sample", (f"state.{name} = {value}" for name, value in _LIVE.items()))
_sum_measures = unrolled(
    "state, samples, total", (f"state.{name} = total([{value} for sample in samples])" for name, value in _LIVE.items())
)


def job_state(job: LiveJob) -> JobState:
    state = _unscheduled_state(job) if job.scheduled is None else _scheduled_state(job.scheduled)
    state.user = job.user
    if job.parts:
        _add_measured(state, job)
    elif job.scheduled is not None and job.scheduled.end is not None:
        _add_accounted(state, job.scheduled)
    return state


def listed_run(run: Run, now: int) -> ListedRun:
    job, state = record_of(run), run_state(run, now)
    listed = ListedRun(**asdict(state), **{name: getattr(job, name) for name in _LISTED_AS_RECORDED})
    listed.node_list = job.node_list or ",".join(held.node for held in job.allocations) or None
    if job.start is not None:
        seconds = listed.elapsed = elapsed(job, now)
        listed.wasted_core_hours = ratio(wasted(job.cpus, state.cpus_used, seconds), _HOUR_S)
        listed.wasted_gpu_hours = ratio(wasted(job.gpus, state.gpus_used, seconds), _HOUR_S)
    return listed


def run_state(run: Run, now: int) -> JobState:
    """Summarise a stored run by the same figures as its review and the reports."""
    job = record_of(run)
    state, use = _scheduled_state(job), run_use(job, run, (), now)
    state.user, state.nodes_reporting = run.user, len(run.by_node)
    if job.start is not None:
        state.cpus_alloc, state.cpus_used, state.cpu_s = use.cpus_alloc, use.cpus_used, use.cpu_s
        state.cpu_efficiency = ratio(state.cpus_used, state.cpus_alloc)
        state.mem_used = use.measured.mem_peak if use.mem_peak is None else use.mem_peak
        state.mem_efficiency = ratio(use.mem_peak, use.mem_alloc)
        state.gpus_alloc, state.gpus_used = use.gpus_alloc or job.gpus, use.gpus_used
        state.gpu_efficiency = ratio(state.gpus_used, state.gpus_alloc)
    if (usage := run.usage) is not None:
        state.gpu_mem, state.energy_j, state.oom_kills = usage.gpu_mem_peak, usage.energy_j, usage.oom_kills
    return state


def time_so_far(job: JobState, now: int) -> float | None:
    """Return the seconds that a job has run for, or while it is pending has waited for."""
    began = job.waiting_since if job.state == "pending" else job.start
    return None if began is None else max(0, ((job.end or now) - began) / 1000 - (job.time_suspended or 0))


def all_nodes_report(state: JobState) -> bool:
    return are_all_nodes(state.nodes_reporting, state.nodes)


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
        gpus_used=part.gpus.used,
        gpus=gpus,
        inside=part.inside,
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
        het_id=job.het_id,
        count=job.count,
        name=job.name,
        account=job.account,
        queues=job.queues,
        state=job.state,
        reason=job.reason,
        submit=job.submit,
        waiting_since=waiting_since(job),
        start=job.start,
        end=job.end,
        time_limit=job.time_limit,
        time_suspended=job.time_suspended,
        nodes=node_count(job),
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
    """Live state has forgotten what agents measured, so it cannot check a CPU time of 0, and leaves that out."""
    if job.cpu_s:
        state.cpu_s, state.cpus_used = job.cpu_s, mean_cpus(job, MeasuredRun(), elapsed(job, job.end or 0))
        state.cpu_efficiency = ratio(state.cpus_used, job.cpus)


def _add_measured(state: JobState, job: LiveJob) -> None:
    parts, whole = job.parts, job.is_whole
    if len(parts) == 1:  # most jobs, and several times faster than summing
        only = parts[0].measured
        _copy_measures(state, only)
        state.nodes_reporting, has_gpus = 1, bool(only.gpus)
    else:
        samples = [part.measured for part in parts]
        _sum_measures(state, samples, total)
        state.nodes_reporting, has_gpus = job.nodes_reporting, any(sample.gpus for sample in samples)
    if whole:
        state.cpus_alloc, cpus_used, _, state.mem_alloc, mem = whole_use(job)
        state.cpu_efficiency = ratio(cpus_used, state.cpus_alloc)
        if mem is not None:
            state.mem_efficiency = ratio(mem + (state.mem_swap or 0), state.mem_alloc)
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
