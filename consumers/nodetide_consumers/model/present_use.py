"""What a running job holds and uses now, over all of its nodes."""

from collections.abc import Sequence

from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode
from nodetide_schemas.sample import JobSample

WholeUse = tuple[float | None, float | None, float | None, int | None, int | None]
"""CPUs held, CPUs used, CPU time, memory held and memory used. A plain tuple is the cheapest to make for each job."""

UNKNOWN_USE: WholeUse = (None, None, None, None, None)


def whole_use(job: LiveJob) -> WholeUse:
    """Sum a job that all of its nodes report. A value that any node lacks is unknown.

    What it holds is the scheduler's total, or else the sum of its parts.
    """
    parts, scheduled = job.parts, job.scheduled
    cpus, mem_held = (scheduled.cpus, scheduled.mem) if scheduled else (None, None)
    if len(parts) == 1:  # most jobs, and several times faster than summing
        part = parts[0]
        only = part.measured
        return cpus or part.cpus, only.cpus_used, only.cpu_s, mem_held or part.mem, only.mem
    cpus_used: float | None = 0
    cpu_s: float | None = 0
    mem: int | None = 0
    for part in parts:
        each = part.measured
        cpus_used = None if cpus_used is None or each.cpus_used is None else cpus_used + each.cpus_used
        cpu_s = None if cpu_s is None or each.cpu_s is None else cpu_s + each.cpu_s
        mem = None if mem is None or each.mem is None else mem + each.mem
    held_cpus: float | None = cpus
    if not cpus and all(part.cpus for part in parts):
        held_cpus = sum(part.cpus or 0 for part in parts)
    if not mem_held and all(part.mem for part in parts):
        mem_held = sum(part.mem or 0 for part in parts)
    return held_cpus, cpus_used, cpu_s, mem_held, mem


def memory_limit(part: JobPart) -> int:
    """Return the limit that the kernel enforces, or else what the scheduler granted, or else 0."""
    return part.measured.mem_limit or part.mem or 0


def fullest_part(parts: list[JobPart]) -> tuple[int, float | None]:
    """Return the index of the part that is nearest to its `memory_limit`, and the share of it that is in use."""
    fullest, highest = 0, None
    for index, part in enumerate(parts):
        mem = part.measured.mem
        if mem is not None and (limit := part.measured.mem_limit or part.mem):
            share = mem / limit
            if highest is None or share > highest:
                fullest, highest = index, share
    return fullest, highest


def has_gpu_processes(parts: list[JobPart]) -> bool:
    for part in parts:  # noqa: SIM110 (`any` takes several times as long, and this runs for every job)
        if part.measured.gpus:
            return True
    return False


def node_cpu_use(node: LiveNode, jobs: Sequence[JobSample]) -> tuple[float, float | None]:
    """Return the CPUs that these jobs hold on a node, and the share of those that they use."""
    held = measured = used = 0.0
    for job in jobs:
        allocation = node.allocations.get(job.id)
        if cpus := (allocation and allocation.cpus) or job.cpus:
            held += cpus
            if job.cpus_used is not None:
                measured += cpus
                used += job.cpus_used
    return held, ratio(used, measured)
