"""Jobs from `squeue -O`."""

from collections.abc import Iterable
from sys import intern

from nodetide_agent.schedulers.slurm import jobs, values
from nodetide_agent.schedulers.slurm.resources import parse_tres
from nodetide_schemas.scheduler import Job

COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserName", "UserID", "GroupID", "Account"),
    *("QOS", "Partition", "State", "Reason", "PriorityLong", "SubmitTime", "EligibleTime", "StartTime", "EndTime"),
    *("ResizeTime", "TimeLimit", "TimeUsed", "RestartCnt", "NumCPUs", "NumNodes", "NumTasks", "tres-alloc"),
    *("tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket", "NodeList", "exit_code", "Name"),
)


def read_rows(rows: Iterable[list[str]]) -> tuple[list[Job], set[str]]:
    """Return the jobs, still without allocations, and the ids of those that were resized.

    squeue garbles the time of a resize, so that must come from scontrol.
    """
    found = []
    resized = set()
    count, moment, duration, absent = values.count, values.moment, values.duration, values.ABSENT
    for row in rows:
        job_id, array_id, tasks, leader, offset, user, uid, gid, account, qos, partitions, state, reason = row[:13]
        priority, submit, eligible, start, end, resize, limit, used, restarts, cpus, nodes, task_total = row[13:25]
        tres, per_job, per_node, per_task, per_socket, node_list, status, name = row[25:]
        job = Job(
            id=job_id,
            name=name,
            user=intern(user),
            uid=int(uid),
            gid=int(gid),
            account=None if account in absent else intern(account),
            qos=None if qos in absent else intern(qos),
            queues=jobs.queue_list(partitions),
            state=jobs.controller_state(state),
            reason=intern(reason),
            priority=float(priority),
            submit=moment(submit),
            eligible=moment(eligible),
            restarts=int(restarts) or None,
            time_limit=duration(limit),
            cpus=count(cpus),
            nodes=count(nodes),
            tasks=count(task_total) or None,
        )
        if job.state != "pending":
            job.start, job.end, job.time_used = moment(start), moment(end), duration(used)
            job.node_list = node_list or None
            job.exit_code, job.signal = values.exit_of_status(count(status))
            if resize != "N/A":
                resized.add(job_id)
        if tasks != "N/A":
            jobs.set_array(job, array_id, tasks)
        elif leader != "N/A":
            jobs.set_heterogeneous(job, leader, offset)
        jobs.settle(job, parse_tres(tres), (per_job, per_node, per_task, per_socket))
        found.append(job)
    return found, resized
