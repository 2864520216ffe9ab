"""PBS node and queue attributes, as nodes and queues."""

import re

from nodetide_agent.schedulers.common import values
from nodetide_agent.schedulers.common.records import Fields, required
from nodetide_agent.schedulers.common.values import count, duration, first_known, size
from nodetide_agent.schedulers.pbs.listings import NAME
from nodetide_schemas.scheduler import Node, Queue

_FLAGS = {
    "offline": "drain",
    "maintenance": "maintenance",
    "down": "not_responding",
    "state-unknown": "not_responding",
    "unknown": "not_responding",
    "stale": "not_responding",
    "unresolvable": "not_responding",
    "sleep": "powered_down",
    "resv-exclusive": "reserved",
    "reserve": "reserved",
}
_FULL = {"job-exclusive", "job-busy", "job-sharing", "busy"}
_TORQUE_CPUS = re.compile(r"(?<![^,\s])([0-9]{1,9})(?:-([0-9]{1,9}))?(?=[,/])")


def node_from(fields: Fields) -> Node:
    native = required(fields, "state")
    words = {word.strip().lower() for word in native.split(",")}
    flags = sorted({_FLAGS[word] for word in words if word in _FLAGS})
    node = Node(
        name=required(fields, NAME),
        available=not set(flags) - {"reserved"},
        flags=flags,
        native_state=native,
        reason=(fields.get("comment") or fields.get("note")) if flags else None,
        queues=[fields["queue"]] if fields.get("queue") else [],
    )
    if "np" in fields:
        _add_torque_resources(node, fields)
    else:
        _add_resources(node, fields)
    if "not_responding" in flags:
        node.state = "down"
    else:
        node.state = "allocated" if words & _FULL else values.node_state(node.cpus, node.cpus_alloc)
    return node


def _add_resources(node: Node, fields: Fields) -> None:
    host = fields.get("resources_available.host")
    node.hostname = host if host and host != node.name else None
    node.cpus = count(fields.get("resources_available.ncpus"))
    node.logical_cpus = count(fields.get("pcpus"))
    node.mem = size(fields.get("resources_available.mem"))
    node.gpus = count(fields.get("resources_available.ngpus"))
    node.os = fields.get("resources_available.arch")
    # PBS leaves out what it has never assigned.
    node.cpus_alloc = count(fields.get("resources_assigned.ncpus", "0"))
    node.mem_alloc = None if node.mem is None else size(fields.get("resources_assigned.mem", "0"))
    node.gpus_alloc = None if node.gpus is None else count(fields.get("resources_assigned.ngpus", "0"))


def _add_torque_resources(node: Node, fields: Fields) -> None:
    status = dict(item.partition("=")[::2] for item in fields.get("status", "").split(","))
    node.cpus = count(fields["np"])
    # The list is like `0/12.server, 1-3,5/13.server`.
    held = _TORQUE_CPUS.findall(fields.get("jobs", ""))
    node.cpus_alloc = sum(values.count_indices(f"{low}-{high or low}") for low, high in held)
    node.logical_cpus = count(status.get("ncpus"))
    node.sockets = count(fields.get("total_sockets"))
    node.gpus = count(fields.get("gpus"))
    node.mem = size(status.get("physmem"))
    node.load = values.amount(status.get("loadave"))
    node.features = [word for word in fields.get("properties", "").split(",") if word]
    if node.mem is not None and (with_swap := size(status.get("totmem"))) is not None:
        node.swap = max(0, with_swap - node.mem)
    uname = status.get("uname", "").split()
    if len(uname) > 3:
        node.os, node.arch = f"{uname[0]} {uname[2]}", uname[-1]


def queue_from(fields: Fields) -> Queue:
    required(fields, "queue_type")
    restricted = fields.get("acl_user_enable", "").lower() == "true"
    users = [entry.lstrip("+").partition("@")[0] for entry in fields.get("acl_users", "").split(",")]
    return Queue(
        name=required(fields, NAME),
        available=all(fields.get(switch, "").lower() == "true" for switch in ("enabled", "started")),
        time_limit=duration(fields.get("resources_max.walltime")),
        min_time_limit=duration(fields.get("resources_min.walltime")),
        default_time_limit=duration(fields.get("resources_default.walltime")),
        cpu_time_limit=duration(fields.get("resources_max.cput")),
        min_cpu_time_limit=duration(fields.get("resources_min.cput")),
        default_cpu_time_limit=duration(fields.get("resources_default.cput")),
        max_running=first_known(count(fields.get("max_running")), _limit(fields, "max_run", "o:PBS_ALL")),
        max_queued=first_known(count(fields.get("max_queuable")), _limit(fields, "max_queued", "o:PBS_ALL")),
        max_user_running=first_known(count(fields.get("max_user_run")), _limit(fields, "max_run", "u:PBS_GENERIC")),
        allowed_users=[user for user in users if user and not user.startswith("-")] if restricted else None,
    )


def _limit(fields: Fields, name: str, whose: str) -> int | None:
    match = re.search(rf"\[{whose}=(\d+)\]", fields.get(name, ""))
    return count(match[1]) if match else None


def assign_queues(nodes: list[Node], queues: list[Fields]) -> None:
    """Name each node's queues. A queue runs on the nodes tied to it or, with none, on those tied to no queue."""
    tied = {name for node in nodes for name in node.queues}
    open_queues = [q for q in queues if q[NAME] not in tied and q.get("queue_type", "").lower().startswith("e")]
    for node in nodes:
        if not node.queues:
            node.queues = [queue[NAME] for queue in open_queues if _suits(node, queue)]


def _suits(node: Node, queue: Fields) -> bool:
    needed = queue.get("resources_default.neednodes")
    return not needed or needed in node.features
