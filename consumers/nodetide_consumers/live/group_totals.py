"""Jobs summed by user, account and queue, and over the whole cluster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter

from nodetide_consumers.live.waiting import GROUP_KINDS, WHOLE_CLUSTER, Owners, Waiting, groups_of
from nodetide_consumers.model.group_use import GroupSums, group_state, sum_jobs
from nodetide_schemas.state import GroupState, JobState


def group_states(
    jobs: Iterable[JobState], waiting: Mapping[str, Mapping[str, Waiting]] | None, queues: Iterable[str] = ()
) -> dict[str, dict[str, GroupState]]:
    """Return the groups by kind and name. `waiting` is None where there is no scheduler to say what is pending."""
    by_owners: dict[Owners, list[JobState]] = defaultdict(list)
    for job in jobs:
        by_owners[job.user, job.account, tuple(job.queues)].append(job)
    sums: dict[str, dict[str, GroupSums]] = {kind: defaultdict(lambda: defaultdict(int)) for kind in GROUP_KINDS}
    # Users are many and the other groups few, so those are added up from what their users have in common.
    without_users: dict[Owners, GroupSums] = defaultdict(lambda: defaultdict(int))
    for (user, account, their_queues), their_jobs in by_owners.items():
        their_sums = sum_jobs(their_jobs)
        _add(without_users[None, account, their_queues], their_sums)
        if user is not None:
            _add(sums["user"][user], their_sums)
    for owners, their_sums in without_users.items():
        for kind, name in groups_of(owners):
            _add(sums[kind][name], their_sums)
    always = {"cluster": [WHOLE_CLUSTER], "queue": list(queues)}
    groups = {}
    for kind in GROUP_KINDS:
        their_waiting = waiting[kind] if waiting else {}
        names = dict.fromkeys([*always.get(kind, ()), *sums[kind], *their_waiting])
        groups[kind] = {name: group_state(name, sums[kind][name]) for name in names}
        if waiting is not None:
            for name, group in groups[kind].items():
                _add_waiting(group, their_waiting.get(name) or Waiting())
    return groups


def _add(sums: GroupSums, more: GroupSums) -> None:
    for key, value in more.items():
        sums[key] += value


def _add_waiting(group: GroupState, waiting: Waiting) -> None:
    group.jobs_pending, group.cpus_pending, group.gpus_pending = waiting.jobs, waiting.cpus, waiting.gpus
    group.pending_reasons = dict(sorted(waiting.reasons.items(), key=itemgetter(1), reverse=True))
    group.pending_waits, group.running_waits = waiting.pending_waits, waiting.running_waits
    if not group.jobs_running:  # the scheduler says so, which makes these zero and not unknown
        group.cpus_alloc = group.mem_alloc = group.gpus_alloc = 0
