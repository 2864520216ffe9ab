"""What to ask for next time. A request is cut only on good evidence, and an array's must suit its largest task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import amount, counted, duration, size
from nodetide_schemas.review import NodeUse

MIB, GIB = 2**20, 2**30

_MIN_SAMPLES = 5
_MIN_ACCOUNTED_S = 120  # accounting looks at memory about every 30 s
_MIN_RUNNING_S = 600
_IDLE_CPUS = 0.05
_IDLE_GPUS = 0.01
_CPU_NOISE = 0.2  # a single thread may measure a little over one CPU
_MEMORY_HEADROOM = 1.2
_TIME_HEADROOM = 1.5
_NEARLY_ALL = 0.95
_WORTH_CUTTING = 0.7


@dataclass
class Request:
    """A whole request, with CPUs, memory and GPUs for each node."""

    nodes: int
    tasks: int | None
    cpus: int | None
    mem: int | None
    gpus: int | None
    time_limit: float | None
    gpu_model: str | None = None
    changed: set[str] = field(default_factory=set)
    reasons: list[str] = field(default_factory=list)

    def change(self, name: str, value: float, reason: str) -> None:
        setattr(self, name, value)
        self.changed.add(name)
        self.reasons.append(reason)

    @property
    def each(self) -> str:
        return " a node" if self.nodes > 1 else ""


def next_request(runs: Sequence[RunUse]) -> Request:
    """Size the request from runs that have started."""
    request = _as_asked(runs[-1])
    telling = [run for run in runs if _is_telling(run)]
    # A run that was cut short may not have reached its peak.
    whole = [run for run in telling if run.job.state == "completed"] or [run for run in telling if not run.job.end]
    if telling:
        _size_nodes(request, telling)
        _size_cpus(request, telling)
        _size_gpus(request, telling)
    _size_memory(request, runs, is_judged=bool(whole))
    _size_time(request, runs)
    if not request.reasons:
        request.reasons.append(_why_nothing(runs, bool(whole), not request.gpus or _has_gpu_figures(telling)))
    elif not any(run.job.end for run in runs):
        request.reasons.append("This goes by the run so far. Look again when it has ended.")
    return request


def _as_asked(run: RunUse) -> Request:
    count, job = run.node_count, run.job
    cpus = highest(held.cpus for held in job.allocations) or (run.cpus_alloc or 0) / count
    mem = highest(held.mem for held in job.allocations) or (run.mem_alloc or 0) / count
    models = list(job.gpu_models or ())
    return Request(
        nodes=count,
        tasks=job.tasks,
        cpus=math.ceil(cpus) or None,
        mem=math.ceil(mem) or None,
        gpus=math.ceil((job.gpus or 0) / count) or None,
        time_limit=job.time_limit,
        gpu_model=models[0] if len(models) == 1 else None,
    )


def _is_sampled(run: RunUse) -> bool:
    """Samples cover every node, for most of the run."""
    return run.is_whole and run.samples >= _MIN_SAMPLES and run.sampled_for >= run.elapsed / 2


def _is_telling(run: RunUse) -> bool:
    """The run lasted long enough, and was measured well enough, to show what the job needs."""
    if not run.job.end:
        return _is_sampled(run) and run.elapsed >= _MIN_RUNNING_S
    ran_its_course = run.job.state in ("completed", "timeout")
    return ran_its_course and (_is_sampled(run) or (run.elapsed >= _MIN_ACCOUNTED_S and bool(run.job.cpu_s)))


def _why_nothing(runs: Sequence[RunUse], judged: bool, gpus_judged: bool) -> str:
    if judged and not gpus_judged:
        return "Its use of GPUs was not measured, so check that it needs them. Nothing else needs to change."
    if judged:
        return "The request fits what the job " + ("used." if runs[-1].job.end else "has used so far.")
    if not runs[-1].job.end:
        return "It has not been measured for long enough to say what it needs."
    if any(run.job.state == "completed" for run in runs):
        return "Too little of it was measured to say what it needs."
    return "It did not run to its end, so what it used is no guide to what it needs."


def _size_nodes(request: Request, runs: Sequence[RunUse]) -> None:
    if request.nodes == 1 or not all(_is_sampled(run) for run in runs):
        return
    working = max(
        sum(node.cpus_used is None or node.cpus_used >= _IDLE_CPUS or bool(node.gpus_used) for node in run.nodes)
        for run in runs
    )
    if 0 < working < request.nodes:
        reason = (
            f"Only {working} of its {request.nodes} nodes did any work. Ask for {counted(working, 'node')}, "
            "or start the program on all of them with the scheduler's or MPI's launcher."
        )
        request.tasks = request.tasks and math.ceil(request.tasks / request.nodes) * working
        request.change("nodes", working, reason)


def _cpus_needed(run: RunUse) -> float | None:
    """Return the CPUs that its busiest node needs."""
    peak = highest(node.cpus_used_peak for node in run.nodes) if _is_sampled(run) else None
    if run.cpus_used is None:
        return peak
    mean = run.cpus_used / run.node_count
    # Accounting gives only the mean, which hides the peaks.
    return max(peak, mean) if peak is not None else mean * 1.2


def _size_cpus(request: Request, runs: Sequence[RunUse]) -> None:
    needed = highest(map(_cpus_needed, runs))
    mean = highest(run.cpus_used for run in runs)
    if needed is None or mean is None or not request.cpus:
        return
    cpus = max(1, math.ceil(needed - _CPU_NOISE))
    tasks_here = math.ceil((request.tasks or 1) / request.nodes)
    if cpus > tasks_here or tasks_here <= request.cpus * _WORTH_CUTTING:  # cut threads before tasks
        cpus = math.ceil(cpus / tasks_here) * tasks_here
    if cpus <= request.cpus * _WORTH_CUTTING:
        used = f"It used {amount(mean)} of its {counted(runs[-1].cpus_alloc or request.cpus, 'CPU')} on average."
        doubt = " Check that it did what you meant it to." if mean < _IDLE_CPUS and not request.gpus else ""
        request.change("cpus", cpus, f"{used} Ask for {counted(cpus, 'CPU')}{request.each}.{doubt}")
    elif mean < request.cpus * request.nodes / 2 and request.cpus > 1 and not request.gpus:
        request.reasons.append(
            f"It needed its CPUs at times, but used {amount(mean)} of {request.cpus * request.nodes} on average. "
            "Look for serial phases, uneven work or waits for files."
        )


def _has_gpu_figures(runs: Sequence[RunUse]) -> bool:
    return all(_is_sampled(run) and run.gpus_used is not None for run in runs)


def _gpus_needed(node: NodeUse) -> int | None:
    """Return the GPUs that it had processes on, unless it also worked others through processes that were not seen."""
    if node.gpus_touched is None or (node.gpus_used or 0) > node.gpus_touched + _IDLE_GPUS:
        return None
    return node.gpus_touched


def _size_gpus(request: Request, runs: Sequence[RunUse]) -> None:
    if not request.gpus or not all(_is_sampled(run) for run in runs):
        return
    counts = [_gpus_needed(node) for run in runs for node in run.gpu_nodes]
    needed = None if None in counts else highest(counts)
    used = highest(run.gpus_used for run in runs)
    if needed == 0:
        request.change("gpus", 0, "It never used a GPU. Ask for none, or check that the program can find them.")
    elif needed is not None and needed < request.gpus:
        request.change("gpus", needed, f"It used {needed} of its {request.gpus} GPUs{request.each}. Ask for {needed}.")
    elif used is not None and (share := used / (request.gpus * request.nodes)) < 0.3:
        request.reasons.append(f"Its GPUs were busy {share:.0%} of the time. Look at how fast it feeds them data.")


def _memory_needed(run: RunUse) -> float | None:
    """Return the memory that its fullest node needs."""
    job = run.job
    accounted = highest([job.mem_peak and job.mem_peak / run.node_count, job.mem_peak_task])
    if not _is_sampled(run):
        # One task's peak says little about a node that ran several.
        return accounted if job.mem_peak else None
    # The kernel's peak and accounting's catch what happened between samples, but may include page cache.
    return highest(
        peak
        for node in run.nodes
        if node.mem_peak is not None
        for peak in (node.mem_peak, max(node.mem_kernel_peak or 0, accounted or 0) - (node.mem_cache or 0))
    )


def _memory_seen(run: RunUse) -> float | None:
    """A task that was too little measured to justify a cut still needed what it was seen to use."""
    return highest([_memory_needed(run) or run.job.mem_peak_task, *(node.mem_peak for node in run.nodes)])


def _size_memory(request: Request, runs: Sequence[RunUse], is_judged: bool) -> None:
    if not request.mem:
        return
    had = f"{size(request.mem)}{request.each}"
    may_cut = is_judged and any(_memory_needed(run) for run in runs if _is_telling(run))
    needed = highest(map(_memory_seen, runs)) if may_cut else None
    if any(run.ran_out_of_memory for run in runs):
        mem = _round_memory(request.mem * 2)
        reason = f"It needed more than {had}, and how much more is unknown. Try {size(mem)}, if nodes have that much."
        request.change("mem", mem, reason)
    elif needed:
        mem = _round_memory(needed * _MEMORY_HEADROOM)
        if needed >= request.mem * _NEARLY_ALL:
            request.change("mem", mem, f"It came close to its limit of {had}. Ask for {size(mem)}.")
        elif mem <= request.mem * _WORTH_CUTTING:
            reason = f"It needed {size(needed)} of its {had}. Ask for {size(mem)}, which leaves room to spare."
            request.change("mem", mem, reason)


def _size_time(request: Request, runs: Sequence[RunUse]) -> None:
    limit = request.time_limit
    if not limit:
        return
    if any(run.job.state == "timeout" for run in runs):
        longer = _round_time(limit * 2)
        reason = f"It needed more than {duration(limit)}. Try {duration(longer)}, if the queue allows that."
        request.change("time_limit", longer, reason)
    elif all(run.job.end for run in runs) and any(run.job.state == "completed" for run in runs):
        longest = max(run.elapsed for run in runs)
        seconds = _round_time(longest * _TIME_HEADROOM)
        took = f"It took {duration(longest)} of its {duration(limit)}. Ask for {duration(seconds)}"
        if longest >= limit * _NEARLY_ALL:
            request.change("time_limit", seconds, f"{took}, to be safe.")
        elif seconds <= limit * _WORTH_CUTTING:
            request.change("time_limit", seconds, f"{took}: a shorter job fits more gaps, and starts sooner.")


def _round_memory(byte_count: float) -> int:
    step = 128 * MIB if byte_count <= GIB else 512 * MIB if byte_count <= 4 * GIB else GIB
    return math.ceil(byte_count / step) * step


def _round_time(seconds: float) -> int:
    step = 300 if seconds <= 3600 else 1800 if seconds <= 6 * 3600 else 3600
    return max(1, math.ceil(seconds / step)) * step
