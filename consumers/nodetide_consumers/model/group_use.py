"""What several jobs hold and use together, and how efficiently."""

from collections import defaultdict
from collections.abc import Sequence

from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.model.measures import MEASURES
from nodetide_consumers.model.run_figures import are_all_nodes
from nodetide_consumers.model.unrolled import unrolled
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.state import GroupState, JobState

_SUMMED = [measure.live for measure in MEASURES if measure.live and measure.metric]
_add_used = unrolled("sums, job", (f"if job.{name} is not None: sums[{name!r}] += job.{name}" for name in _SUMMED))
_RUNNING_STATES = ACTIVE_STATES - {"suspended"}
# Efficiency: (used, allocated)
_EFFICIENCIES = {
    "cpu_efficiency": ("cpus_used", "cpus_alloc"),
    "mem_efficiency": ("mem_used", "mem_alloc"),
    "gpu_efficiency": ("gpus_used", "gpus_alloc"),
}

GroupSums = dict[str, float]
"""Sums by the name of their field in GroupState. What no job knows has no entry."""


def sum_jobs(jobs: Sequence[JobState]) -> GroupSums:
    sums: GroupSums = defaultdict(int)
    for job in jobs:
        if job.state in _RUNNING_STATES:
            sums["jobs_running"] += 1
            if not are_all_nodes(job.nodes_reporting, job.nodes):
                sums["jobs_partial"] += 1
            _add_allocated(sums, job)
        elif job.state == "suspended":
            sums["jobs_suspended"] += 1
        _add_used(sums, job)
    return sums


def _add_allocated(sums: GroupSums, job: JobState) -> None:
    """The `whole_` sums take only jobs that have an efficiency, so that an unmeasured job does not look idle."""
    if job.cpus_alloc is not None:
        sums["cpus_alloc"] += job.cpus_alloc
        if job.cpu_efficiency is not None:
            sums["whole_cpus_alloc"] += job.cpus_alloc
            sums["whole_cpus_used"] += job.cpus_used or 0
    if job.mem_alloc is not None:
        sums["mem_alloc"] += job.mem_alloc
        if job.mem_efficiency is not None:
            sums["whole_mem_alloc"] += job.mem_alloc
            sums["whole_mem_used"] += (job.mem_used or 0) + (job.mem_swap or 0)
    if job.gpus_alloc is not None:
        sums["gpus_alloc"] += job.gpus_alloc
        if job.gpu_efficiency is not None:
            sums["whole_gpus_alloc"] += job.gpus_alloc
            sums["whole_gpus_used"] += job.gpus_used or 0


def group_state(name: str, sums: GroupSums) -> GroupState:
    group = GroupState(name=name)
    for key, value in sums.items():
        if not key.startswith("whole_"):
            setattr(group, key, round(value, 4))
    for key, (used, allocated) in _EFFICIENCIES.items():
        setattr(group, key, ratio(sums.get(f"whole_{used}"), sums.get(f"whole_{allocated}")))
    return group
