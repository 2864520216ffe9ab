"""The rules that make a job of the controller mean the same, whichever way it was read."""

import re
import signal
from collections.abc import Sequence
from functools import lru_cache

from nodetide_agent.poller.schedulers.common.records import UnreadableState, fold_tasks
from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import values
from nodetide_agent.poller.schedulers.slurm.hostlist import expand_hosts
from nodetide_agent.poller.schedulers.slurm.resources import Resources, parse_gpus
from nodetide_agent.poller.schedulers.slurm.submit_options import Asked, submit_options
from nodetide_schemas.limits import MAX_DEPENDENCIES
from nodetide_schemas.scheduler import ACTIVE_STATES, Allocation, Job

BASE_STATES = (
    *("pending", "running", "suspended", "completed", "cancelled", "failed", "timeout", "node_fail", "preempted"),
    *("boot_fail", "deadline", "out_of_memory"),
)
"""In the order of their numbers in Slurm."""

# Flags that squeue shows in place of the base state, in the order in which it prefers them.
_FLAG_STATES = {
    "completing": "completing",
    "stage_out": "completing",
    "configuring": "configuring",
    "resizing": "running",
    "requeued": "pending",
    "requeue_fed": "pending",
    "requeue_hold": "pending",
    "special_exit": "pending",
    "stopped": "suspended",
    "revoked": "cancelled",
    "resv_del_hold": "pending",
    "signaling": "running",
    "expediting": "pending",
}

# A script's end stops its background steps with these, which is no failure.
_STOPPING_SIGNALS = (None, signal.SIGKILL, signal.SIGTERM)
_YEAR_S = 365 * 86_400
_WAITED_FOR = re.compile(r":(\d+(?:_\d+)?)(?:_\*)?(?:\+\d+)?")


def listed_state(job_id: str, *words: str) -> str:
    """Translate the base state and flags of a job that the controller lists, or raise ValueError."""
    if not job_id.isdecimal():
        raise ValueError(f"{job_id[:40]!r} is not a job id")
    if (state := _state_of(words)) is None:
        raise UnreadableState(job_id, "+".join(words))
    return state


@lru_cache(maxsize=256)
def _state_of(words: tuple[str, ...]) -> str | None:
    found = [word.lower() for word in words]
    flagged = (state for flag, state in _FLAG_STATES.items() if flag in found)
    return next(flagged, None) or next((word for word in found if word in BASE_STATES), None)


@lru_cache(maxsize=1024)
def queue_list(partitions: str) -> list[str]:
    return values.name_list(partitions)


def set_array(job: Job, array_id: str, tasks: str) -> None:
    """`tasks` is one index, or the range of those that have no record of their own yet.

    It is empty once that range has been cancelled, since Slurm then forgets which tasks it held.
    """
    job.array_id = array_id
    if tasks.startswith("0x"):
        tasks = optional("the array's tasks", values.tasks_of_mask, tasks) or ""
    if tasks.isdecimal():
        job.array_task = int(tasks)
        job.display_id = f"{array_id}_{tasks}"
    elif tasks and (ranges := optional("the array's tasks", values.task_ranges, tasks)):
        fold_tasks(job, ranges)
        job.display_id = f"{array_id}_[{tasks}]"


def set_heterogeneous(job: Job, leader: str, offset: str | int) -> None:
    job.het_id = leader
    job.display_id = f"{leader}+{offset}"


def mail_address(given: str | None) -> str | None:
    """Without `--mail-user`, Slurm gives the owner's name, which says nothing new."""
    return given if given and "@" in given else None


def is_crash(ended: values.Exit) -> bool:
    return ended.signal not in _STOPPING_SIGNALS


def set_failed_step(job: Job, ended: values.Exit, state: str = "failed") -> None:
    job.failed_step_state = "out_of_memory" if ended.is_out_of_memory else state
    job.failed_step_exit_code, job.failed_step_signal = ended.code or None, ended.signal


def note_worst_step(job: Job, ended: values.Exit | None) -> None:
    """Take the controller's DerivedExitCode, which is the highest of the job's steps."""
    if ended and (ended.code or ended.is_out_of_memory or is_crash(ended)):
        set_failed_step(job, ended)


def set_dependencies(job: Job, text: str) -> None:
    """Read `afterok:7(unfulfilled),afterany:8_*(failed)`. Slurm drops each from the list once it is fulfilled."""
    if ":" in text:
        job.depends_on = list(dict.fromkeys(_WAITED_FOR.findall(text)))[:MAX_DEPENDENCIES] or None


def settle(job: Job, resources: Resources, asked: Asked) -> None:
    """Add the resources, and take away what Slurm only expects: a future start, and an end that has not come."""
    state = job.state
    job.cpus = job.cpus or resources.cpus  # 22.05's JSON has none for a job that was cancelled while pending
    job.mem = resources.mem
    job.gpus = resources.gpus
    job.gpu_models = resources.gpu_models
    if job.gpus is None:
        job.gpus, job.gpu_models = _requested_gpus(asked[:4], job.nodes or 1, job.tasks or 1)
    if state == "pending":
        job.held = job.priority == 0
        job.not_before = job.eligible if job.reason == "BeginTime" else None
        job.start = job.end = job.node_list = job.time_used = job.exit_code = job.signal = None
        return
    job.reason = None
    # While a requeued job leaves its nodes, Slurm gives it a start of "now" and an end to come. That is no run.
    if state == "completing" and not job.time_used and job.end != job.start:
        job.start = job.time_used = None
    if state == "running" and job.start and job.end and job.time_limit:
        # On resuming a job, Slurm puts off its end by the time that it was suspended.
        put_off = (job.end - job.start) / 1000 - job.time_limit
        job.time_suspended = put_off if 1 < put_off < _YEAR_S else None
    if state in ACTIVE_STATES:
        job.end = job.exit_code = job.signal = None
    elif not job.node_list:
        job.start = job.time_used = job.exit_code = job.signal = None
        return
    job.tres, job.submit_options = resources.amounts, submit_options(asked) or None
    # Slurm sets the start again once nodes have booted, and a requeue sets the submit time ahead of the old start.
    if state == "configuring" or (job.start and job.submit and job.start < job.submit):
        job.start = None
    elif job.start and job.submit:
        job.time_waited = (job.start - job.submit) / 1000


@lru_cache(maxsize=4096)
def _requested_gpus(request: tuple[str, str, str, str], nodes: int, tasks: int) -> tuple[int, dict[str, int] | None]:
    """Work out GPUs for sites whose AccountingStorageTRES leaves them out of a job's TRES."""
    for asked, times in zip(request, (1, nodes, tasks, nodes), strict=True):
        gpus = parse_gpus(asked)
        if gpus.total:
            return gpus.total * times, {model: amount * times for model, amount in gpus.models.items()} or None
    return 0, None


def set_resized(job: Job, resized_at: int | None) -> None:
    """Accounting begins a new run at a resize, submitted and started at that moment."""
    if resized_at and job.start:
        job.submit = job.start = job.eligible = resized_at
        job.time_waited = 0.0


def set_allocations(job: Job, allocations: list[Allocation], gres: Sequence[str]) -> None:
    """`gres` holds each node's GRES list, which is the truth where TRES has no GPUs."""
    job.allocations = allocations
    if len(gres) != len(allocations):
        for allocation in allocations:
            allocation.gpus = job.gpus if len(allocations) == 1 or not job.gpus else None
        return
    total = 0
    models: dict[str, int] = {}
    for allocation, listed in zip(allocations, gres, strict=True):
        gpus = parse_gpus(listed)
        allocation.gpus, allocation.gpu_minors = gpus.total, gpus.indices
        total += gpus.total
        for model, amount in gpus.models.items():
            models[model] = models.get(model, 0) + amount
    if total:
        job.gpus, job.gpu_models = total, models or job.gpu_models


def hosts_of(job: Job) -> tuple[str, ...]:
    """Return a job's nodes. A list that cannot be read is counted, and taken off the job."""
    if job.node_list and job.node_list.isalnum():  # one node, as most jobs have
        return (job.node_list,)
    if (hosts := optional("NodeList", expand_hosts, job.node_list or "")) is None:
        job.node_list = None
    return hosts or ()


def plain_allocations(job: Job) -> list[Allocation]:
    """Say what the totals alone show. Slurm need not share a job evenly between its nodes."""
    nodes = hosts_of(job)
    if len(nodes) == 1 and (job.nodes or 1) == 1:
        return [Allocation(node=nodes[0], cpus=job.cpus, mem=job.mem, gpus=job.gpus)]
    gpus = 0 if job.gpus == 0 else None
    return [Allocation(node=node, gpus=gpus) for node in nodes]
