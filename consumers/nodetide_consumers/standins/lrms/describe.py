"""A snapshot of any scheduler as ARC's LRMS description."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from nodetide_consumers.standins.lrms.jobs import describe_jobs, kilobytes, present
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.lrms import LrmsOptions, Measured, flaws, scheduler_named
from nodetide_schemas.scheduler import Job, Node, Queue, Snapshot

log = logging.getLogger(__name__)

# ARC's name and GLUE's.
_TYPES = {
    "slurm": ("SLURM", "slurm"),
    "pbs": ("PBS", "openpbs"),
    "gridengine": ("SGE", "sungridengine"),
    "lsf": ("LSF", "lsf"),
    "htcondor": ("Condor", "condor"),
    "fork": ("fork", "fork"),
}
_TORQUE_RELEASES = tuple(f"{major}." for major in range(1, 8))
_WITHOUT_QUEUES = ("htcondor", "fork")
_RUNNING = ("configuring", "running", "completing")


def describe(
    snapshot: Snapshot, options: LrmsOptions, measured: Mapping[str, Measured], aliases: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Answer the options from a snapshot and from agents' totals by job id. Flaws in the answer are logged.

    `aliases` gives the id to look for in place of one that was asked for.

    Raise NodetideError rather than describe a scheduler that has not answered, since ARC takes a job that is not
    listed to have finished.
    """
    if scheduler_named(options.lrms) != snapshot.scheduler:
        raise NodetideError(f"the options name {options.lrms}, and this cluster runs {snapshot.scheduler}")
    for name in ("nodes", "queues", "jobs"):
        if (source := snapshot.sources.get(name)) and (source.error or source.read_at is None):
            raise NodetideError(f"cannot read the scheduler's {name}: {source.error or 'it has not answered yet'}")
    result = {
        "cluster": _cluster(snapshot, options),
        "queues": _queues(snapshot, options),
        "jobs": describe_jobs(snapshot, {i: (aliases or {}).get(i, i) for i in map(str, options.jobs)}, measured),
        "nodes": {node.name: _node(node, snapshot) for node in sorted(snapshot.nodes, key=lambda node: node.name)},
    }
    for flaw in flaws(result, options):
        log.warning("the LRMS description has a flaw at %s", flaw)
    return result


def _queue_state(job: Job) -> str:
    """A job that HTCondor killed and then put on hold has its run's state, and waits like any held job."""
    return "pending" if job.held and job.end else job.state


def _tasks(jobs: Iterable[Job], *states: str) -> int:
    return sum(job.count for job in jobs if _queue_state(job) in states)


def _cpus(jobs: Iterable[Job], *states: str) -> int:
    return sum(job.count * (job.cpus or 0) for job in jobs if _queue_state(job) in states)


def _used(node: Node, snapshot: Snapshot) -> int:
    if snapshot.scheduler == "fork":
        return min(node.cpus or 0, round(node.load or 0))
    return node.cpus_alloc or 0


def _free(node: Node, snapshot: Snapshot) -> int:
    # A job may have a node to itself without holding all its CPUs.
    return max(0, (node.cpus or 0) - _used(node, snapshot)) if node.available and node.state != "allocated" else 0


def _cluster(snapshot: Snapshot, options: LrmsOptions) -> dict[str, Any]:
    arc_name, glue_name = _TYPES[snapshot.scheduler]
    if snapshot.scheduler == "pbs" and (snapshot.scheduler_version or "").startswith(_TORQUE_RELEASES):
        glue_name = "torque"
    sizes = Counter(node.cpus for node in snapshot.nodes if node.cpus)
    return present(
        {
            "lrms_type": arc_name,
            "lrms_glue_type": glue_name,
            "lrms_version": snapshot.scheduler_version,
            "schedpolicy": options.schedpolicy,
            "totalcpus": sum(node.cpus or 0 for node in snapshot.nodes),
            "usedcpus": sum(_used(node, snapshot) for node in snapshot.nodes),
            "queuedcpus": _cpus(snapshot.jobs, "pending"),
            "queuedjobs": _tasks(snapshot.jobs, "pending"),
            "runningjobs": _tasks(snapshot.jobs, *_RUNNING),
            "cpudistribution": " ".join(f"{cpus}cpu:{nodes}" for cpus, nodes in sorted(sizes.items())),
        }
    )


def _queues(snapshot: Snapshot, options: LrmsOptions) -> dict[str, Any]:
    known = {queue.name: queue for queue in snapshot.queues}
    asked = dict.fromkeys(known, options.queues["*"]) if "*" in options.queues else {}
    asked |= {name: wanted for name, wanted in options.queues.items() if name != "*"}
    described = {}
    for name, wanted in asked.items():
        # Where there are no queues, ARC's configuration makes up names for the one pool.
        queue = next(iter(snapshot.queues), None) if snapshot.scheduler in _WITHOUT_QUEUES else known.get(name)
        if queue is None:
            log.warning("the scheduler has no queue %r, so it is described as closed", name)
        described[name] = _queue(queue or Queue(name=name, available=False), wanted.users, snapshot)
    return described


def _queue(queue: Queue, users: list[str], snapshot: Snapshot) -> dict[str, Any]:
    nodes = [node for node in snapshot.nodes if queue.name in node.queues]
    # A waiting job that names no queue may start in any.
    jobs = [job for job in snapshot.jobs if queue.name in job.queues or (nodes and not job.queues)]
    cpus = sum(node.cpus or 0 for node in nodes) if queue.cpus is None else queue.cpus
    running = sum(_used(node, snapshot) for node in nodes) if snapshot.scheduler == "fork" else _cpus(jobs, *_RUNNING)
    # Grid Engine gives each queue its own slots on a host, and a suspended job keeps them.
    taken = running + (_cpus(jobs, "suspended") if snapshot.scheduler == "gridengine" else 0)
    free = max(0, min(sum(_free(node, snapshot) for node in nodes), cpus - taken)) if queue.available else 0
    whole_job_limit = None if snapshot.scheduler == "gridengine" else queue.cpu_time_limit
    return present(
        {
            "status": free if queue.available else -1,
            "maxrunning": cpus if queue.max_running is None else queue.max_running,
            "maxqueuable": queue.max_queued,
            "maxuserrun": queue.max_user_running,
            "maxwalltime": queue.time_limit,
            "minwalltime": queue.min_time_limit or 0,
            "defaultwallt": queue.default_time_limit or queue.time_limit,
            # A slot cannot use more CPU time than wall time.
            "maxcputime": _tightest(queue.cpu_time_limit, queue.time_limit),
            "mincputime": queue.min_cpu_time_limit or 0,
            "defaultcput": _tightest(
                queue.default_cpu_time_limit, queue.cpu_time_limit, queue.default_time_limit, queue.time_limit
            ),
            "maxtotalcputime": whole_job_limit,
            "running": running,
            "queued": _tasks(jobs, "pending"),
            "suspended": _tasks(jobs, "suspended"),
            "total": _tasks(jobs, "pending", "suspended", *_RUNNING),
            "totalcpus": cpus,
            "preemption": None if queue.preemption is None else int(queue.preemption),
            "acl_users": queue.allowed_users,
            "users": {user: _user(user, queue, jobs, free) for user in users},
            "nodes": sorted(node.name for node in nodes),
        }
    )


def _tightest(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)


def _user(user: str, queue: Queue, jobs: list[Job], free: int) -> dict[str, Any]:
    own = [job for job in jobs if job.user == user]
    limits = ((queue.max_user_running, own), (queue.max_running, jobs))
    at_a_limit = any(limit is not None and _tasks(counted, *_RUNNING) >= limit for limit, counted in limits)
    barred = queue.allowed_users is not None and user not in queue.allowed_users
    minutes = max(1, int(queue.time_limit // 60)) if queue.time_limit else 0
    return {"freecpus": {str(0 if at_a_limit or barred else free): minutes}, "queuelength": _tasks(own, "pending")}


def _node(node: Node, snapshot: Snapshot) -> dict[str, Any]:
    sysname, release, *_ = [*(node.os or "").split(), None, None]
    return present(
        {
            "isavailable": int(node.available),
            "isfree": int(_free(node, snapshot) > 0),
            "pmem": kilobytes(node.mem),
            "vmem": None if node.mem is None or node.swap is None else kilobytes(node.mem + node.swap),
            "slots": node.cpus,
            "lcpus": node.logical_cpus or node.cpus,
            "pcpus": node.sockets,
            "tags": node.features,
            "sysname": sysname,
            "release": release,
            "machine": node.arch,
        }
    )
