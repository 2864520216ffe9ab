"""How much memory to ask for. A peak can come after the last sample, so a request is cut only a step at a time."""

import math
from collections.abc import Sequence

from nodetide_consumers.advice.evidence import (
    NEARLY_ALL,
    WORTH_CUTTING,
    has_completed,
    is_sampled,
    is_telling,
    may_need_more,
    was_idle,
)
from nodetide_consumers.advice.request import GIB, MIB, Request
from nodetide_consumers.advice.site import Site
from nodetide_consumers.model.arithmetic import highest
from nodetide_consumers.model.run_use import RunUse
from nodetide_consumers.wording import counted, size

_HEADROOM = 1.2
_LEAST_SAVING = 512 * MIB
_RUNS_FOR_A_DEEP_CUT = 3


def size_memory(request: Request, runs: Sequence[RunUse], namesakes: Sequence[RunUse], site: Site) -> None:
    if not request.mem:
        return
    had = f"{size(request.mem)}{request.each}"
    # Cache can fill any limit, so only what cannot be reclaimed calls for more.
    needed = highest(_on_fullest_node(run, request, with_cache=False) for run in runs)
    judged = [run for run in runs if _shows_its_memory(run)]
    if any(run.ran_out_of_memory for run in runs):
        _raise(request, request.mem * 2, f"It needed more than {had}, and how much more is unknown.", site)
    elif judged and needed is not None and needed >= request.mem * NEARLY_ALL:
        _raise(request, needed * _HEADROOM, f"It came close to its limit of {had}.", site)
    elif judged and needed is not None and needed * _HEADROOM <= request.mem * WORTH_CUTTING:
        seen = f"It was seen to need {size(needed)} of its {had}, by {_sources(judged)}."
        if may_need_more(runs):
            request.reasons.append(f"{seen} A task that failed may need more, so keep that.")
        elif all(was_idle(run) and not (run.job.mem_peak and site.accounts_last_moment) for run in judged):
            request.reasons.append(f"{seen} But its work may all have come after the last look, so keep that.")
        else:
            _cut(request, request.mem, runs, namesakes, seen)


def _shows_its_memory(run: RunUse) -> bool:
    job = run.job
    if not is_telling(run) or not (has_completed(run) or not job.end):
        return False
    if is_sampled(run):
        return True
    # Where the peak of all its tasks is only that of the largest, the others' may be unknown.
    return bool(job.mem_peak) and (job.mem_peak != job.mem_peak_task or 1 in (job.tasks, job.cpus, job.step_tasks))


def _on_fullest_node(run: RunUse, request: Request, *, with_cache: bool) -> float | None:
    """Return the most that a node needed. A node with a smaller share counts as if it had the fullest one's."""
    job = run.job
    peaks = [highest((node.mem_peak, node.mem_kernel_peak if with_cache else None)) or 0 for node in run.nodes]
    is_uneven = len({node.mem_alloc for node in run.nodes}) > 1
    weights = [(request.mem or 0) / node.mem_alloc if is_uneven and node.mem_alloc else 1 for node in run.nodes]
    if not with_cache:
        mean = run.mem_peak and run.mem_peak / run.node_count
        return highest([mean, *(peak * weight for peak, weight in zip(peaks, weights, strict=True))])
    # What accounting saw and no node did may all have been on one node, as far as its tasks can hold it.
    unseen = max(0, (highest((job.mem_peak, run.mem_peak)) or 0) - sum(peaks))
    if job.mem_peak_task and job.tasks:
        unseen = min(unseen, job.mem_peak_task * request.asked.tasks_here)
    on_each = ((peak + unseen) * weight for peak, weight in zip(peaks, weights, strict=True))
    return highest([unseen, job.mem_peak_task, run.mem_peak and run.mem_peak / run.node_count, *on_each])


def _sources(runs: Sequence[RunUse]) -> str:
    known = {
        counted(sum(run.samples for run in runs), "sample"): any(run.samples for run in runs),
        "the kernel's peak": any(run.measured.mem_kernel_peak for run in runs),
        "accounting": any(run.job.mem_peak for run in runs),
    }
    *first, last = [name for name, is_known in known.items() if is_known]
    return f"{', '.join(first)} and {last}" if first else last


def _cut(request: Request, had: int, runs: Sequence[RunUse], namesakes: Sequence[RunUse], seen: str) -> None:
    own, others = (
        highest(_on_fullest_node(run, request, with_cache=True) for run in each) for each in (runs, namesakes)
    )
    safe = _round_up(max(own or 0, others or 0) * _HEADROOM)
    if (others or 0) > (own or 0):
        seen += f" Another run of the same name reached {size(others or 0)}."
    elif namesakes:
        seen += f" No more was seen in {counted(len(namesakes), 'other run')} of the same name."
    agreeing = sum(has_completed(run) and run.mem_peak is not None for run in (*runs, *namesakes))
    step = math.ceil(had / (4 if agreeing >= _RUNS_FOR_A_DEEP_CUT else 2) / MIB) * MIB
    mem = max(safe, step)
    if mem > had * WORTH_CUTTING:
        hidden = (
            ""
            if (others or 0) > (own or 0)
            else f" With page cache it reached {size(own or 0)}, which may hide a peak."
        )
        request.reasons.append(f"{seen}{hidden} So keep that.")
    elif had - mem < _LEAST_SAVING:
        request.reasons.append(f"{seen} A safe cut would save too little to matter.")
    elif step > safe:
        later = "A peak can be missed, so cut in steps, and look again after the next run."
        request.change(f"{seen} Ask for {size(mem)}. {later}", mem=mem)
    else:
        request.change(f"{seen} Ask for {size(mem)}, which leaves room to spare.", mem=mem)


def _raise(request: Request, wanted: float, reason: str, site: Site) -> None:
    mem = _round_up(wanted)
    most = site.queue_mem and site.queue_mem // MIB * MIB
    if not most:
        request.change(f"{reason} Try {size(mem)}, if nodes have that much.", mem=mem)
    elif mem <= most:
        request.change(f"{reason} Try {size(mem)}.", mem=mem)
    elif most > (request.mem or 0):
        request.change(f"{reason} Try {size(most)}, which is all that its queue's largest node has.", mem=most)
    elif site.cluster_mem and site.cluster_mem > most + GIB:
        request.reasons.append(
            f"{reason} No node of its queue has more, but another queue has {size(site.cluster_mem)}."
        )
    else:
        request.reasons.append(f"{reason} No node has more, so spread it over more nodes, or make it need less.")


def _round_up(byte_count: float) -> int:
    step = 128 * MIB if byte_count <= GIB else 512 * MIB if byte_count <= 4 * GIB else GIB
    return math.ceil(byte_count / step) * step
