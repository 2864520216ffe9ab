"""Jobs summed by user, account and queue, and over the whole cluster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodetide_consumers.live.waiting import GROUP_KINDS, WHOLE_CLUSTER, Owners, Waiting, groups_of
from nodetide_consumers.model.arithmetic import ratio
from nodetide_schemas.scheduler import ACTIVE_STATES
from nodetide_schemas.state import GroupState, JobState

_RUNNING_STATES = ACTIVE_STATES - {"suspended"}
# Efficiency: (used, allocated)
_EFFICIENCIES = {
    "cpu_efficiency": ("cpus_used", "cpus_alloc"),
    "mem_efficiency": ("mem_used", "mem_alloc"),
    "gpu_efficiency": ("gpus_used", "gpus_alloc"),
}

GroupSums = dict[str, float]
"""Sums by the name of their field in GroupState. What no job knows has no entry."""


def group_states(
    jobs: Iterable[JobState], waiting: Mapping[str, Mapping[str, Waiting]] | None, queues: Iterable[str] = ()
) -> dict[str, dict[str, GroupState]]:
    """Return the groups by kind and name. `waiting` is None where there is no scheduler to say what is pending."""
    by_owners: dict[Owners, GroupSums] = defaultdict(lambda: defaultdict(int))
    for job in jobs:
        _add_job(by_owners[job.user, job.account, tuple(job.queues)], job)
    sums: dict[str, dict[str, GroupSums]] = {kind: defaultdict(lambda: defaultdict(int)) for kind in GROUP_KINDS}
    for owners, their_sums in by_owners.items():
        for kind, name in groups_of(owners):
            group_sums = sums[kind][name]
            for key, value in their_sums.items():
                group_sums[key] += value
    always = {"cluster": [WHOLE_CLUSTER], "queue": list(queues)}
    groups = {}
    for kind in GROUP_KINDS:
        their_waiting = waiting[kind] if waiting else {}
        names = dict.fromkeys([*always.get(kind, ()), *sums[kind], *their_waiting])
        groups[kind] = {name: _group_state(name, sums[kind][name]) for name in names}
        if waiting is not None:
            for name, group in groups[kind].items():
                _add_waiting(group, their_waiting.get(name) or Waiting())
    return groups


def _add_job(sums: GroupSums, job: JobState) -> None:
    # Spelt out, since a loop over field names would double the cost of the hottest loop of a view.
    if job.state in _RUNNING_STATES:
        sums["jobs_running"] += 1
        sums["jobs_partial"] += job.nodes_reporting < (job.nodes or 1)
        _add_allocated(sums, job)
    elif job.state == "suspended":
        sums["jobs_suspended"] += 1
    if job.cpus_used is not None:
        sums["cpus_used"] += job.cpus_used
    if job.mem_used is not None:
        sums["mem_used"] += job.mem_used
    if job.mem_cache is not None:
        sums["mem_cache"] += job.mem_cache
    if job.mem_swap is not None:
        sums["mem_swap"] += job.mem_swap
    if job.gpus_used is not None:
        sums["gpus_used"] += job.gpus_used
    if job.gpu_mem is not None:
        sums["gpu_mem"] += job.gpu_mem
    if job.power_w is not None:
        sums["power_w"] += job.power_w


def _add_allocated(sums: GroupSums, job: JobState) -> None:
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


def _group_state(name: str, sums: GroupSums) -> GroupState:
    group = GroupState(name=name)
    for key, value in sums.items():
        if not key.startswith("whole_"):
            setattr(group, key, round(value, 4))
    for key, (used, allocated) in _EFFICIENCIES.items():
        setattr(group, key, ratio(sums.get(f"whole_{used}"), sums.get(f"whole_{allocated}")))
    return group


def _add_waiting(group: GroupState, waiting: Waiting) -> None:
    group.jobs_pending, group.cpus_pending, group.gpus_pending = waiting.jobs, waiting.cpus, waiting.gpus
    group.pending_reasons = dict(waiting.reasons.most_common())
    group.pending_waits = waiting.pending_waits if any(waiting.pending_waits.counts) else None
    group.running_waits = waiting.running_waits if any(waiting.running_waits.counts) else None
    if not group.jobs_running:  # the scheduler says so, which makes these zero and not unknown
        group.cpus_alloc = group.mem_alloc = group.gpus_alloc = 0
