"""What to ask for next time. A request is cut only on good evidence, and an array's must suit its largest task."""

import math
from collections.abc import Sequence

from nodetide_consumers.advice.evidence import (
    IDLE_CPUS,
    NEARLY_ALL,
    WORTH_CUTTING,
    has_completed,
    is_sampled,
    is_telling,
    may_need_more,
)
from nodetide_consumers.advice.memory import size_memory
from nodetide_consumers.advice.request import Request
from nodetide_consumers.advice.site import Site
from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import amount, counted, duration
from nodetide_schemas.review import NodeUse

_IDLE_GPUS = 0.01
_CPU_NOISE = 0.2  # a single thread may measure a little over one CPU
_SCHEDULERS_OWN_PROCESSES = 2
_TIME_HEADROOM = 1.5
_LEAST_TIME_SAVING_S = 600


def resize(request: Request, runs: Sequence[RunUse], namesakes: Sequence[RunUse], site: Site) -> None:
    """Size the request from runs that have started. Other runs of the same name can only make a cut smaller."""
    telling = [run for run in runs if is_telling(run)]
    if telling:
        _size_nodes(request, telling)
        _size_cpus(request, telling)
        _size_gpus(request, telling)
    size_memory(request, runs, namesakes, site)
    _size_time(request, runs, namesakes, site)
    if not request.reasons:
        # A run that was cut short may not have reached its peak.
        judged = any(has_completed(run) or not run.job.end for run in telling)
        request.reasons.append(_why_nothing(runs, judged, not request.gpus or _has_gpu_figures(telling)))
    elif not any(run.job.end for run in runs):
        request.reasons.append("This goes by the run so far. Look again when it has ended.")


def _why_nothing(runs: Sequence[RunUse], judged: bool, gpus_judged: bool) -> str:
    if judged and not gpus_judged:
        return "Its use of GPUs was not measured, so check that it needs them. Nothing else needs to change."
    if judged:
        return "The request fits what the job " + ("used." if runs[-1].job.end else "has used so far.")
    if any(run.has_failed_inside and run.job.state in ("completed", "running") for run in runs):
        return "A step of it failed, so what it used is no guide to what it needs."
    if not runs[-1].job.end:
        return "It has not been measured for long enough to say what it needs."
    if any(map(has_completed, runs)):
        return "Too little of it was measured to say what it needs."
    return "It did not run to its end, so what it used is no guide to what it needs."


def _is_working(node: NodeUse) -> bool:
    if (node.procs_peak or 0) > _SCHEDULERS_OWN_PROCESSES or node.gpus_used:
        return True
    # Slurm 26.05 makes no cgroup that counts CPU time on a node until a task starts there.
    return node.procs_peak is None if node.cpus_used is None else node.cpus_used >= IDLE_CPUS


def _launches_tasks(runs: Sequence[RunUse]) -> bool:
    """A step that asks for more tasks or nodes than its job has would fail."""
    return any((run.job.step_tasks or 0) > 1 for run in runs)


def _size_nodes(request: Request, runs: Sequence[RunUse]) -> None:
    if request.nodes == 1 or not all(map(is_sampled, runs)):
        return
    working = max(sum(map(_is_working, run.nodes)) for run in runs)
    if not 0 < working < request.nodes:
        return
    only = f"Only {working} of its {request.nodes} nodes did any work."
    if _launches_tasks(runs):
        request.reasons.append(f"{only} Look at how it shares its work among its tasks.")
    else:
        cure = "or start the program on all of them with the scheduler's or MPI's launcher"
        tasks = min(request.tasks, request.tasks_here * working)
        request.change(f"{only} Ask for {counted(working, 'node')}, {cure}.", nodes=working, tasks=tasks)


def _cpus_needed(run: RunUse, fullest: int) -> float | None:
    """Return the CPUs that its busiest node needs, if that node had as many as the fullest."""
    peaks = (node.cpus_used_peak and node.cpus_used_peak * fullest / (node.cpus_alloc or fullest) for node in run.nodes)
    peak = highest(peaks) if is_sampled(run) else None
    if run.cpus_used is None:
        return peak
    mean = run.cpus_used / run.node_count
    # Accounting gives only the mean, which hides the peaks.
    return max(peak, mean) if peak is not None else mean * 1.2


def _size_cpus(request: Request, runs: Sequence[RunUse]) -> None:
    measured = [run for run in runs if run.cpus_used is not None]
    needed = highest(_cpus_needed(run, request.cpus or 0) for run in runs)
    if needed is None or not measured or not request.cpus:
        return
    mean = sum((run.cpus_used or 0) * run.elapsed for run in measured) / (sum(run.elapsed for run in measured) or 1)
    cpus, tasks_here = max(1, math.ceil(needed - _CPU_NOISE)), request.tasks_here
    processes = highest(node.procs_peak for run in runs for node in run.nodes)
    # A program may fail with fewer ranks, so tasks are cut only where they were never started.
    if processes is not None and processes < tasks_here and not _launches_tasks(runs):
        tasks_here = min(tasks_here, cpus)
    cpus = math.ceil(cpus / tasks_here) * tasks_here
    used = f"It used {amount(mean)} of its {counted(runs[-1].cpus_alloc or request.cpus, 'CPU')} on average."
    doubt = " Check that it did what you meant it to." if mean < IDLE_CPUS and not request.gpus else ""
    if cpus <= request.cpus * WORTH_CUTTING:
        tasks = request.tasks if tasks_here == request.tasks_here else tasks_here * request.nodes
        reason = f"{used} Ask for {counted(cpus, 'CPU')}{request.each}.{doubt}"
        request.change(reason, cpus=cpus, tasks=tasks, tasks_here=tasks_here)
    elif mean < request.cpus * request.nodes / 2 and not request.gpus:
        request.reasons.append(used + (doubt or " Look for serial phases, uneven work or waits for files."))


def _has_gpu_figures(runs: Sequence[RunUse]) -> bool:
    return all(is_sampled(run) and run.gpus_used is not None for run in runs)


def _gpus_needed(node: NodeUse) -> int | None:
    """Return the GPUs that it had processes on, unless it also worked others through processes that were not seen."""
    if node.gpus_touched is None or (node.gpus_used or 0) > node.gpus_touched + _IDLE_GPUS:
        return None
    return node.gpus_touched


def _size_gpus(request: Request, runs: Sequence[RunUse]) -> None:
    if not request.gpus or not all(map(is_sampled, runs)):
        return
    counts = [_gpus_needed(node) for run in runs for node in run.gpu_nodes]
    needed = None if None in counts else highest(counts)
    used = highest(run.gpus_used for run in runs)
    if needed == 0:
        request.change("It never used a GPU. Ask for none, or check that the program can find them.", gpus=0)
    elif needed is not None and needed < request.gpus:
        request.change(f"It used {needed} of its {request.gpus} GPUs{request.each}. Ask for {needed}.", gpus=needed)
    elif used is not None and (share := used / (request.gpus * request.nodes)) < 0.3:
        request.reasons.append(f"Its GPUs were busy {share:.0%} of the time. Look at how fast it feeds them data.")


def _time_needed(run: RunUse, request: Request) -> float:
    """Without samples, all its CPU time may have been one burst, which takes longer on fewer CPUs."""
    if "cpus" not in request.changed or is_sampled(run):
        return run.elapsed
    return run.elapsed + (run.cpu_s or 0) / ((request.cpus or 1) * request.nodes)


def _size_time(request: Request, runs: Sequence[RunUse], namesakes: Sequence[RunUse], site: Site) -> None:
    if not (limit := request.time_limit):
        return
    if any(run.job.state == "timeout" for run in runs):
        _raise_time(request, limit * 2, f"It needed more than {duration(limit)}.", site)
        return
    if not (all(run.job.end for run in runs) and any(map(has_completed, runs))):
        return
    needed, longest = max(_time_needed(run, request) for run in runs), max(run.elapsed for run in runs)
    took = f"It took {duration(longest)} of its {duration(limit)}."
    if needed >= limit * NEARLY_ALL:
        _raise_time(request, needed * _TIME_HEADROOM, took, site)
        return
    # A run that reached its limit would have taken longer still.
    if (others := max((run.elapsed * (1 + (run.job.state == "timeout")) for run in namesakes), default=0)) > needed:
        took += f" Another run of the same name took {duration(max(run.elapsed for run in namesakes))}."
    seconds = max(_round_time(max(needed, others) * _TIME_HEADROOM), (site.queue and site.queue.min_time_limit) or 0)
    if seconds <= min(limit * WORTH_CUTTING, limit - _LEAST_TIME_SAVING_S) and not may_need_more(runs):
        gain = "a shorter job fits more gaps, and starts sooner"
        request.change(f"{took} Ask for {duration(seconds)}: {gain}.", time_limit=seconds)


def _raise_time(request: Request, wanted: float, reason: str, site: Site) -> None:
    seconds, most = _round_time(wanted), site.queue and site.queue.time_limit
    if not most:
        request.change(f"{reason} Try {duration(seconds)}, if that is allowed.", time_limit=seconds)
    elif seconds <= most:
        request.change(f"{reason} Try {duration(seconds)}.", time_limit=seconds)
    elif most > (request.time_limit or 0):
        request.change(f"{reason} Try {duration(most)}, which is all that its queue allows.", time_limit=most)
    else:
        request.reasons.append(
            f"{reason} Its queue allows no more, so use another, or have it save its work and go on."
        )


def _round_time(seconds: float) -> int:
    step = 300 if seconds <= 3600 else 1800 if seconds <= 6 * 3600 else 3600
    return max(1, math.ceil(seconds / step)) * step
