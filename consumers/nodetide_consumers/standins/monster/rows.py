"""A snapshot in MonSTer's names and units."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide_consumers.store.database import Row, storable
from nodetide_consumers.store.target import job_number
from nodetide_schemas.scheduler import Job, Node

INT_MAX = 2**31 - 1
MIB = 2**20

JOB_COLUMNS = {
    "job_id": "INT PRIMARY KEY", "array_job_id": "INT", "array_task_id": "INT", "name": "TEXT", "job_state": "TEXT",
    "user_id": "INT", "user_name": "TEXT", "group_id": "INT", "cluster": "TEXT", "partition": "TEXT", "command": "TEXT",
    "current_working_directory": "TEXT", "batch_flag": "BOOLEAN", "batch_host": "TEXT", "nodes": "TEXT[]",
    "node_count": "INT", "cpus": "INT", "tasks": "INT", "tasks_per_node": "INT", "cpus_per_task": "INT",
    "memory_per_node": "INT", "memory_per_cpu": "INT", "priority": "INT", "time_limit": "INT", "deadline": "INT",
    "submit_time": "INT", "preempt_time": "INT", "suspend_time": "INT", "eligible_time": "INT", "start_time": "INT",
    "end_time": "INT", "resize_time": "INT", "restart_cnt": "INT", "exit_code": "INT", "derived_exit_code": "INT",
}  # fmt: skip

_NO_LIMIT_S = 365 * 86_400  # what Slurm adds to the start of a job with no limit, to give its expected end


def node_values(node: Node, *, state_as_list: bool) -> dict[str, object]:
    """Return the node's value for each metric table. One that the scheduler does not know is left out."""
    values: dict[str, object] = {"state": _state_list(node) if state_as_list else _state_number(node)}
    if node.load is not None:
        values["cpu_load"] = _int(round(node.load * 100))
    if node.mem and node.mem_free is not None:
        values["memory_used"] = _int(node.mem // MIB - node.mem_free // MIB)
        values["memoryusage"] = round(100 * (node.mem - node.mem_free) / node.mem, 2)
    return values


def _state_number(node: Node) -> int:
    if node.state is None:
        return 1 if node.cpus_alloc else 0 if node.available else -1
    return {"allocated": 1, "mixed": 1, "idle": 0}.get(node.state, -1)


def _state_list(node: Node) -> list[str]:
    return [storable(word).upper() for word in (node.state or "unknown", *node.flags)]


def jobs_by_node(jobs: Iterable[Job]) -> dict[str, tuple[list[int], list[int | None]]]:
    """Return the running jobs on each node, and the CPUs that each has there."""
    by_node: dict[str, tuple[list[int], list[int | None]]] = defaultdict(lambda: ([], []))
    for job in jobs:
        if job.state == "running" and (number := job_number(job.id, INT_MAX)) is not None:
            for allocation in job.allocations:
                by_node[allocation.node][0].append(number)
                by_node[allocation.node][1].append(_int(allocation.cpus))
    return by_node


def job_row(job: Job, cluster: str, labels: dict[str, str], *, state_as_list: bool) -> Row | None:
    """Return a row of `slurm.jobs`, or None if the id is no number. `labels` says what each node is called there."""
    if (number := job_number(job.id, INT_MAX)) is None:
        return None
    state = storable(job.state).upper()
    expected_end = job.start and job.start + (job.time_limit or _NO_LIMIT_S) * 1000
    texts = {
        "name": job.name,
        "user_name": job.user,
        "cluster": cluster,
        "partition": ",".join(job.queues) or None,
        "batch_host": job.allocations[0].node if job.allocations else None,
    }
    # As in Slurm, a job that ended while pending starts at its end. With 0, dashboards would draw it from 1970.
    times = {"submit": job.submit, "start": job.start or job.end, "end": job.end or expected_end}
    numbers = {
        "job_id": number,
        "array_job_id": job_number(job.array_id or "0", INT_MAX),
        "array_task_id": job.array_task,
        "user_id": job.uid,
        "group_id": job.gid,
        "node_count": job.nodes,
        "cpus": job.cpus,
        "tasks": job.tasks,
        "memory_per_node": job.mem // job.nodes // MIB if job.mem and job.nodes else None,
        "memory_per_cpu": job.mem // job.cpus // MIB if job.mem and job.cpus else None,
        "tasks_per_node": _even_share(job.tasks, job.nodes),
        "cpus_per_task": _even_share(job.cpus, job.tasks),
        "eligible_time": job.eligible and job.eligible // 1000,
        "preempt_time": job.end // 1000 if job.end and job.state == "preempted" else None,
        "priority": job.priority,
        "time_limit": job.time_limit and job.time_limit // 60,
        "restart_cnt": job.restarts,
        "exit_code": job.exit_code,
        **{f"{name}_time": (time or 0) // 1000 for name, time in times.items()},
    }
    values: dict[str, object] = {
        "job_state": [state] if state_as_list else state,
        "nodes": [storable(labels.get(allocation.node, allocation.node)) for allocation in job.allocations],
        **{name: text and storable(text) for name, text in texts.items()},
        **{name: _int(value) for name, value in numbers.items()},
    }
    return tuple(values.get(name) for name in JOB_COLUMNS)


def _even_share(amount: int | None, among: int | None) -> int | None:
    return amount // among if amount and among and amount % among == 0 else None


def _int(value: float | None) -> int | None:
    return None if value is None else int(max(-INT_MAX, min(value, INT_MAX)))
