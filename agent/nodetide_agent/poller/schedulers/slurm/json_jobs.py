"""The controller's jobs as JSON, in the shapes of Slurm 21.08 to 26.05. Only the fields that are used are decoded."""

from functools import lru_cache
from sys import intern

import msgspec

from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.json_values import (
    ExitCode,
    Number,
    Shape,
    array_tasks,
    exit_of_json,
    mebibytes,
    whole,
)
from nodetide_agent.poller.schedulers.slurm.paths import default_output, set_paths
from nodetide_agent.poller.schedulers.slurm.resources import parse_tres
from nodetide_agent.poller.schedulers.slurm.submit_options import Asked
from nodetide_schemas.scheduler import ACTIVE_STATES, Allocation, Job

_CLOCK_ERROR_S = 30
_asked = lru_cache(maxsize=4096)(Asked)  # most jobs ask alike


class _OldShare(Shape):
    """One node's share until 23.02."""

    nodename: str | None = None
    cpus: int | None = None
    memory: int | None = None
    memory_allocated: int | None = None
    sockets: msgspec.Raw = msgspec.Raw()


class _Count(Shape):
    count: int | None = None


class _Memory(Shape):
    allocated: int = 0


class _Share(Shape):
    name: str
    cpus: _Count
    memory: _Memory


class _Nodes(Shape):
    allocation: list[_Share] | None = None


class _JobResources(Shape):
    nodes: str | _Nodes | None = None
    allocated_nodes: list[_OldShare] | dict[str, _OldShare] | None = None


class JsonJob(Shape):
    job_id: int
    job_state: str | list[str] = ""
    name: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    het_job_id: Number = None
    het_job_offset: Number = None
    user_name: str | None = None
    user_id: int | None = None
    group_id: int | None = None
    account: str | None = None
    qos: str | None = None
    cluster: str | None = None
    partition: str | None = None
    state_reason: str | None = None
    state_description: str | None = None
    priority: Number = None
    submit_time: Number = None
    eligible_time: Number = None
    start_time: Number = None
    end_time: Number = None
    resize_time: Number = None
    suspend_time: Number = None
    pre_sus_time: Number = None
    time_limit: Number = None
    restart_cnt: int | None = None
    cpus: Number = None
    node_count: Number = None
    tasks: Number = None
    nodes: str | None = None
    exit_code: int | ExitCode | None = None
    derived_exit_code: int | ExitCode | None = None
    dependency: str | None = None
    cpus_per_task: Number = None
    cpus_per_tres: str | None = None
    memory_per_cpu: Number = None
    memory_per_node: Number = None
    memory_per_tres: str | None = None
    tres_alloc_str: str | None = None
    tres_req_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_task: str | None = None
    tres_per_socket: str | None = None
    current_working_directory: str | None = None
    standard_output: str | None = None
    batch_flag: bool = False
    mail_user: str | None = None
    gres_detail: list[str] | None = None
    job_resources: _JobResources | None = None


def job_of_json(raw: JsonJob, now_s: int | None = None) -> Job:
    """`now_s` gives a running job its time used, which the JSON does not state."""
    words = raw.job_state
    job_id = str(raw.job_id)
    state = jobs.listed_state(job_id, words) if isinstance(words, str) else jobs.listed_state(job_id, *words)
    priority, submit, eligible = whole(raw.priority), whole(raw.submit_time), whole(raw.eligible_time)
    job = Job(
        id=job_id,
        name=raw.name,
        user=intern(raw.user_name or str(raw.user_id)) if raw.user_name or raw.user_id is not None else None,
        uid=raw.user_id,
        gid=raw.group_id,
        account=intern(raw.account) if raw.account else None,
        qos=intern(raw.qos) if raw.qos else None,
        queues=jobs.queue_list(raw.partition or ""),
        state=state,
        reason=raw.state_description or raw.state_reason,
        priority=None if priority is None else float(priority),
        submit=submit * 1000 if submit else None,
        eligible=eligible * 1000 if eligible else None,
        time_limit=values.minutes(whole(raw.time_limit)),
        restarts=raw.restart_cnt or None,
        cpus=whole(raw.cpus),
        nodes=whole(raw.node_count),
        tasks=whole(raw.tasks) or None,
    )
    if array_id := whole(raw.array_job_id):
        jobs.set_array(job, str(array_id), array_tasks(raw.array_task_string, raw.array_task_id))
    elif leader := whole(raw.het_job_id):
        jobs.set_heterogeneous(job, str(leader), whole(raw.het_job_offset) or 0)
    request = (raw.tres_per_job or "", raw.tres_per_node or "", raw.tres_per_task or "", raw.tres_per_socket or "")
    if state == "pending":
        jobs.set_dependencies(job, raw.dependency or "")
        jobs.settle(job, parse_tres(raw.tres_req_str or ""), _asked(*request))
        return job
    start, end = whole(raw.start_time), whole(raw.end_time)
    job.start, job.end = values.epoch_ms(start), values.epoch_ms(end)
    job.node_list = raw.nodes or None
    if not (state == "completing" and _is_requeued(raw, end, now_s)):
        job.time_used = _time_used(raw, state, start, now_s if state in ("running", "configuring") else end)
    if state not in ACTIVE_STATES:
        job.exit_code, job.signal, _ = exit_of_json(raw.exit_code)
    if raw.derived_exit_code:
        jobs.note_worst_step(job, exit_of_json(raw.derived_exit_code))
    per_cpu = mebibytes(raw.memory_per_cpu)
    memory = ("mem-per-cpu", per_cpu) if per_cpu else ("mem", mebibytes(raw.memory_per_node))
    asked = _asked(*request, raw.cpus_per_tres or "", raw.memory_per_tres or "", whole(raw.cpus_per_task), *memory)
    jobs.settle(job, parse_tres(raw.tres_alloc_str or raw.tres_req_str or ""), asked)
    jobs.set_resized(job, values.epoch_ms(whole(raw.resize_time)))
    set_paths(
        job, raw.current_working_directory, raw.standard_output or (default_output(job) if raw.batch_flag else None)
    )
    if state in ACTIVE_STATES:
        job.mail_user = jobs.mail_address(raw.mail_user)
        jobs.set_allocations(job, _allocations(raw, job), raw.gres_detail or ())
    return job


def _is_requeued(raw: JsonJob, end: int | None, now_s: int | None) -> bool:
    """Older releases show only that it is completing, but its end is then a whole time limit away."""
    return "PENDING" in raw.job_state or bool(end and now_s and end > now_s + _CLOCK_ERROR_S)


def _time_used(raw: JsonJob, state: str, start: int | None, until: int | None) -> float | None:
    before, resumed = whole(raw.pre_sus_time) or 0, whole(raw.suspend_time)
    if state == "suspended":
        return float(before)
    if not (start and until):
        return None
    return float(max(until - resumed + before if resumed else until - start, 0))


def _allocations(raw: JsonJob, job: Job) -> list[Allocation]:
    held = raw.job_resources
    if held and isinstance(held.nodes, _Nodes) and held.nodes.allocation:
        return [
            Allocation(node=share.name, cpus=share.cpus.count, mem=share.memory.allocated * values.MIB or None)
            for share in held.nodes.allocation
        ]
    shares = held.allocated_nodes if held else None
    names = jobs.hosts_of(job)
    if not shares or len(shares) != len(names) or len(names) == 1:
        return jobs.plain_allocations(job)
    listed = list(shares.values()) if isinstance(shares, dict) else shares
    # 22.05 and 23.02 list cores, and a job's CPUs may be their threads.
    cores = [bytes(share.sockets).count(b'"allocated') for share in listed]
    threads, uneven = divmod(job.cpus or 0, sum(cores) or 1)
    return [
        Allocation(
            node=share.nodename or name,
            cpus=share.cpus or (None if uneven else count * threads or None),
            mem=(share.memory or share.memory_allocated or 0) * values.MIB or None,
        )
        for name, share, count in zip(names, listed, cores, strict=True)
    ]
