"""Jobs from `squeue -O`."""

from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import convert_each, readable
from nodetide_agent.poller.schedulers.losses import cached_parser, optional
from nodetide_agent.poller.schedulers.slurm import jobs
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.paths import default_output, set_paths
from nodetide_agent.poller.schedulers.slurm.resources import Resources, parse_tres
from nodetide_agent.poller.schedulers.slurm.submit_options import Asked, memory_option
from nodetide_agent.poller.schedulers.slurm.values import (
    ABSENT,
    Exit,
    count,
    duration,
    exit_of_squeue,
    mebibytes,
    moment,
)
from nodetide_schemas.scheduler import Job

# These have the same values in many jobs, and so are parsed once for all of them.
_COMMON = (
    *("UserID", "GroupID", "RestartCnt", "TimeLimit", "NumCPUs", "NumNodes", "NumTasks", "exit_code", "DerivedEC"),
    *("tres-alloc", "cpus-per-task", "MinMemory", "tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket"),
    *("cpus-per-tres", "mem-per-tres"),
)
COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserName", "Account", "QOS", "Partition"),
    *("State", "Reason", "PriorityLong", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "ResizeTime"),
    *("TimeUsed", "NodeList", "Dependency", "Name", "WorkDir", "STDOUT", *_COMMON),
)
_OWN = len(COLUMNS) - len(_COMMON)


class _Common(NamedTuple):
    uid: int | None
    gid: int | None
    restarts: int | None
    time_limit: float | None
    cpus: int | None
    nodes: int | None
    tasks: int | None
    ended: Exit
    worst_step: Exit | None
    resources: Resources
    asked: Asked


def read_rows(rows: Iterable[list[str]]) -> tuple[list[Job], set[str]]:
    """Return the jobs, still without allocations, and the ids of those that were resized.

    squeue garbles the time of a resize, so that must come from scontrol.
    """
    resized: set[str] = set()
    return readable("squeue", convert_each(enumerate(rows, 2), lambda row: _job(row, resized))), resized


@cached_parser
def _common(cells: tuple[str, ...]) -> _Common:
    row = SlurmFields(zip(_COMMON, cells, strict=True))
    resources, mem = parse_tres(row["tres-alloc"]), row.read("MinMemory", mebibytes)
    per_job, per_node, per_task, per_socket, cpus_per_gpu, mem_per_gpu = cells[-6:]
    return _Common(
        uid=row.read("UserID", count),
        gid=row.read("GroupID", count),
        restarts=row.read("RestartCnt", count) or None,
        time_limit=row.read("TimeLimit", duration),
        cpus=row.read("NumCPUs", count),
        nodes=row.read("NumNodes", count),
        tasks=row.read("NumTasks", count) or None,
        ended=row.read("exit_code", exit_of_squeue) or Exit(),
        worst_step=row.read("DerivedEC", exit_of_squeue),
        resources=resources,
        asked=Asked(
            *(per_job, per_node, per_task, per_socket, cpus_per_gpu, mem_per_gpu),
            cpus_per_task=row.read("cpus-per-task", count),
            mem_option=memory_option(mem, resources.mem, resources.cpus, resources.nodes),
            mem=mem,
        ),
    )


def _job(row: list[str], resized: set[str]) -> Job:
    if len(row) != len(COLUMNS):
        raise ValueError(f"it has {len(row)} columns instead of {len(COLUMNS)}")
    job_id, array_id, tasks, leader, offset, user, account, qos, partitions, state, reason = row[:11]
    priority, submit, eligible, start, end, resize, used, node_list, dependency, name, work_dir, output = row[11:_OWN]
    common = _common(tuple(row[_OWN:]))
    job = Job(
        id=job_id,
        name=name,
        user=intern(user),
        uid=common.uid,
        gid=common.gid,
        account=None if account in ABSENT else intern(account),
        qos=None if qos in ABSENT else intern(qos),
        queues=jobs.queue_list(partitions),
        state=jobs.listed_state(job_id, state),
        reason=intern(reason),
        priority=optional("PriorityLong", float, priority),
        submit=optional("SubmitTime", moment, submit),
        eligible=optional("EligibleTime", moment, eligible),
        restarts=common.restarts,
        time_limit=common.time_limit,
        cpus=common.cpus,
        nodes=common.nodes,
        tasks=common.tasks,
    )
    if job.state == "pending":
        jobs.set_dependencies(job, dependency)
    else:
        job.start, job.end = optional("StartTime", moment, start), optional("EndTime", moment, end)
        job.time_used = optional("TimeUsed", duration, used)
        job.node_list = node_list or None
        job.exit_code, job.signal, _ = common.ended
        jobs.note_worst_step(job, common.worst_step)
        if resize != "N/A":
            resized.add(job_id)
    if tasks != "N/A":
        jobs.set_array(job, array_id, tasks)
    elif leader != "N/A":
        jobs.set_heterogeneous(job, leader, offset)
    jobs.settle(job, common.resources, common.asked)
    # The squeue of 22.05 makes up this name for a job that gave none, even for a task, which writes to another.
    is_made_up = output == f"{work_dir}/slurm-{job.id}.out"
    set_paths(job, work_dir, default_output(job) if is_made_up else output)
    return job
