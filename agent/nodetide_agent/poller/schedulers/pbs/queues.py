"""PBS queue attributes, as queues."""

import re

from nodetide_agent.poller.schedulers.common.records import Fields, required
from nodetide_agent.poller.schedulers.common.values import count, duration, first_known, integer
from nodetide_agent.poller.schedulers.pbs.listings import NAME
from nodetide_schemas.scheduler import Node, Queue

_DEFAULT_PREEMPTION = ["express_queue", "normal_jobs"]


def queue_from(fields: Fields) -> Queue:
    required(fields, "queue_type")
    users = [entry.strip().lstrip("+").partition("@")[0] for entry in fields.get("acl_users", "").split(",")]
    restricted = fields.get("acl_user_enable", "").lower() == "true" and "*" not in users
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
    open_queues = [q for q in queues if q[NAME] not in tied and _runs_jobs(q)]
    for node in nodes:
        if not node.queues:
            node.queues = [queue[NAME] for queue in open_queues if _suits(node, queue)]


def _suits(node: Node, queue: Fields) -> bool:
    needed = queue.get("resources_default.neednodes")
    return not needed or needed in node.features


def add_preemption(queues: list[Queue], listed: list[Fields], scheduler: Fields) -> None:
    """Mark the queues below an express queue. Under any order of preemption but the default, it is left unknown."""
    express_from = integer(scheduler.get("preempt_queue_prio"))
    if express_from is None or re.findall(r"[\w+]+", scheduler.get("preempt_prio", "")) != _DEFAULT_PREEMPTION:
        return
    priorities = {fields[NAME]: integer(fields.get("Priority")) or 0 for fields in listed if _runs_jobs(fields)}
    highest = max(priorities.values(), default=0)
    for queue in queues:
        queue.preemption = highest >= express_from and priorities.get(queue.name, highest) < highest


def _runs_jobs(queue: Fields) -> bool:
    return queue.get("queue_type", "").lower().startswith("e")
