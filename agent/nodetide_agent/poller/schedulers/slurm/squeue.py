"""Jobs from `squeue -O`."""

from collections.abc import Iterable
from sys import intern

from nodetide_agent.poller.schedulers.common.records import convert_each, readable
from nodetide_agent.poller.schedulers.losses import optional
from nodetide_agent.poller.schedulers.slurm import jobs
from nodetide_agent.poller.schedulers.slurm.resources import parse_tres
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

COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserName", "UserID", "GroupID", "Account"),
    *("QOS", "Partition", "State", "Reason", "PriorityLong", "SubmitTime", "EligibleTime", "StartTime", "EndTime"),
    *("ResizeTime", "TimeLimit", "TimeUsed", "RestartCnt", "NumCPUs", "NumNodes", "NumTasks", "tres-alloc"),
    *("tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket", "NodeList", "exit_code", "Name"),
    *("Dependency", "DerivedEC", "cpus-per-tres", "mem-per-tres", "cpus-per-task", "MinMemory"),
)


def read_rows(rows: Iterable[list[str]]) -> tuple[list[Job], set[str]]:
    """Return the jobs, still without allocations, and the ids of those that were resized.

    squeue garbles the time of a resize, so that must come from scontrol.
    """
    resized: set[str] = set()
    return readable("squeue", convert_each(enumerate(rows, 2), lambda row: _job(row, resized))), resized


def _job(row: list[str], resized: set[str]) -> Job:
    if len(row) != len(COLUMNS):
        raise ValueError(f"it has {len(row)} columns instead of {len(COLUMNS)}")
    job_id, array_id, tasks, leader, offset, user, uid, gid, account, qos, partitions, state, reason = row[:13]
    priority, submit, eligible, start, end, resize, limit, used, restarts, cpus, nodes, task_total = row[13:25]
    tres, per_job, per_node, per_task, per_socket, node_list, status, name = row[25:33]
    dependency, worst_step, cpus_per_gpu, mem_per_gpu, cpus_per_task, least_mem = row[33:]
    job = Job(
        id=job_id,
        name=name,
        user=intern(user),
        uid=optional("UserID", count, uid),
        gid=optional("GroupID", count, gid),
        account=None if account in ABSENT else intern(account),
        qos=None if qos in ABSENT else intern(qos),
        queues=jobs.queue_list(partitions),
        state=jobs.listed_state(job_id, state),
        reason=intern(reason),
        priority=optional("PriorityLong", float, priority),
        submit=optional("SubmitTime", moment, submit),
        eligible=optional("EligibleTime", moment, eligible),
        restarts=optional("RestartCnt", count, restarts) or None,
        time_limit=optional("TimeLimit", duration, limit),
        cpus=optional("NumCPUs", count, cpus),
        nodes=optional("NumNodes", count, nodes),
        tasks=optional("NumTasks", count, task_total) or None,
    )
    resources = parse_tres(tres)
    if job.state == "pending":
        jobs.set_dependencies(job, dependency)
        asked = Asked(per_job, per_node, per_task, per_socket)
    else:
        mem = optional("MinMemory", mebibytes, least_mem)
        asked = Asked(
            *(per_job, per_node, per_task, per_socket, cpus_per_gpu, mem_per_gpu),
            cpus_per_task=optional("cpus-per-task", count, cpus_per_task),
            mem_option=memory_option(mem, resources.mem, resources.cpus, resources.nodes),
            mem=mem,
        )
        job.start, job.end = optional("StartTime", moment, start), optional("EndTime", moment, end)
        job.time_used = optional("TimeUsed", duration, used)
        job.node_list = node_list or None
        job.exit_code, job.signal, _ = optional("exit_code", exit_of_squeue, status) or Exit()
        jobs.note_worst_step(job, optional("DerivedEC", exit_of_squeue, worst_step))
        if resize != "N/A":
            resized.add(job_id)
    if tasks != "N/A":
        jobs.set_array(job, array_id, tasks)
    elif leader != "N/A":
        jobs.set_heterogeneous(job, leader, offset)
    jobs.settle(job, resources, asked)
    return job
