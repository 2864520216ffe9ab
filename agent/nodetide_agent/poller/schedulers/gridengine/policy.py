"""Who may use each queue, and which queues give way to others, from `qconf`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import Fields
from nodetide_agent.poller.schedulers.common.values import count
from nodetide_schemas.scheduler import Queue

# A subordinate is `low.q`, `low.q=4` or, by slot, `slots=4(low.q:0:sr)`. A host's own list is `[host=...]`.
_HOST_MARK = re.compile(r"\[[^=\[\]]*=")
_NAME = re.compile(r"[^\s,=:()\[\]]+")


class Policy(NamedTuple):
    queues: dict[str, Fields]
    user_lists: dict[str, Fields]
    max_queued: int | None
    max_user_running: int | None


def read_policy(qconf: Callable[..., str]) -> Policy:
    queues = _objects(qconf("-sq", "*"), "qname")
    named = {name for queue in queues.values() for key in ("user_lists", "xuser_lists") for name in _lists(queue, key)}
    return Policy(
        queues=queues,
        user_lists=_objects(qconf("-su", ",".join(sorted(named))), "name") if named else {},
        # These two are the whole cell's, and 0 is no limit.
        max_queued=count(_attributes(qconf("-sconf")).get("max_jobs")) or None,
        max_user_running=count(_attributes(qconf("-ssconf")).get("maxujobs")) or None,
    )


def apply_policy(queue: Queue, policy: Policy) -> None:
    queue.max_queued, queue.max_user_running = policy.max_queued, policy.max_user_running
    subordinates = (_HOST_MARK.sub("", other.get("subordinate_list", "")) for other in policy.queues.values())
    queue.preemption = any(queue.name in _NAME.findall(text) for text in subordinates)
    queue.allowed_users = _allowed_users(policy.queues.get(queue.name, {}), policy)


def _allowed_users(queue: Fields, policy: Policy) -> list[str] | None:
    """Name the users who may use some host of a queue, unless all may or a Unix group hides who they are."""

    def members(lists: list[str]) -> set[str]:
        return {user for name in lists for user in _NAME.findall(policy.user_lists.get(name, {}).get("entries", ""))}

    if "NONE" in _NAME.findall(queue.get("user_lists", "NONE")):
        return None
    allowed = members(_lists(queue, "user_lists")) - {"NONE"}
    if any(user.startswith("@") for user in allowed):
        return None
    barred_everywhere = "[" not in queue.get("xuser_lists", "")
    return sorted(allowed - members(_lists(queue, "xuser_lists")) if barred_everywhere else allowed)


def _lists(queue: Fields, attribute: str) -> list[str]:
    return [name for name in _NAME.findall(_HOST_MARK.sub("", queue.get(attribute, ""))) if name != "NONE"]


def _attributes(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(.*)$", text.replace("\\\n", ""), re.MULTILINE))


def _objects(text: str, first_attribute: str) -> dict[str, Fields]:
    blocks = map(_attributes, re.split(rf"^(?={first_attribute} )", text, flags=re.MULTILINE))
    return {block[first_attribute].strip(): block for block in blocks if first_attribute in block}
