"""Each queue's limits, users, hosts and preemption, from `bqueues -l`, which has them in every release."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.lsf import terms
from nodetide_schemas.scheduler import Queue

Groups = Mapping[str, list[str]]

_HEADING = re.compile(r"^QUEUE: +(\S+)", re.MULTILINE)
_LABELS = re.compile(r"^((?: *[A-Z]+LIMIT)+) *\n(.*)", re.MULTILINE)
_TIMES = re.compile(r"[\d.]+ min")


class QueuePolicy(NamedTuple):
    default: bool
    priority: int
    maximum: dict[str, float | None]
    """CPULIMIT and RUNLIMIT, in seconds."""
    defaults: dict[str, float | None]
    users: str
    hosts: str
    preemptable: bool
    preempts: list[str] | None
    """The queues that it preempts. An empty list is all of lower priority."""


def read_policies(text: str) -> dict[str, QueuePolicy]:
    _, *parts = _HEADING.split(text)
    if not parts:
        raise SchedulerError("bqueues -l named no queue")
    return {name: _policy(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}


def read_groups(text: str) -> Groups:
    """Read `bmgroup -r -w` or `bugroup -r -w`."""
    return {words[0]: words[1:] for line in text.split("\n") if (words := line.split())}


def _policy(body: str) -> QueuePolicy:
    description, _, body = body.partition("PARAMETERS/STATISTICS")

    def line(label: str) -> str:
        return " ".join(re.findall(rf"^{label} *[:=](.*)$", body, re.MULTILINE))

    # The two headings are printed only where there are defaults.
    before, _, maximum = body.rpartition("MAXIMUM LIMITS:")
    if not before and "DEFAULT LIMITS:" in body:
        before, maximum = body, ""
    priority = re.search(r"^ *PRIO .*\n *(\d+)", body, re.MULTILINE)
    preemption = f"{line('PREEMPTION')} {line('SCHEDULING POLICIES')}"
    preempts = re.search(r"PREEMPTIVE(?:\[([^\]]*)\])?", preemption)
    return QueuePolicy(
        default="This is the default queue" in " ".join(description.split()),
        priority=(values.count(priority[1]) or 0) if priority else 0,
        maximum=_time_limits(maximum),
        defaults=_time_limits(before),
        users=line("USERS").replace("all users", "all"),
        hosts=line("HOSTS"),
        preemptable="PREEMPTABLE" in preemption,
        preempts=[word.partition("+")[0] for word in (preempts[1] or "").split()] if preempts else None,
    )


def _time_limits(text: str) -> dict[str, float | None]:
    """Read lines of labels, each above a line of values. Only the two time limits are in minutes."""
    limits: dict[str, float | None] = {}
    for labels, amounts in _LABELS.findall(text):
        timed = [label for label in labels.split() if label in ("CPULIMIT", "RUNLIMIT")]
        limits.update(zip(timed, map(terms.minutes, _TIMES.findall(amounts)), strict=False))
    return limits


def apply_policy(queue: Queue, policies: Mapping[str, QueuePolicy], user_groups: Groups) -> None:
    own = policies.get(queue.name)
    if own is None:
        return
    queue.default = own.default
    queue.time_limit, queue.default_time_limit = own.maximum.get("RUNLIMIT"), own.defaults.get("RUNLIMIT")
    queue.cpu_time_limit, queue.default_cpu_time_limit = own.maximum.get("CPULIMIT"), own.defaults.get("CPULIMIT")
    above = (other.preempts for other in policies.values() if other.priority > own.priority)
    queue.preemption = own.preemptable or any(q is not None and (not q or queue.name in q) for q in above)
    groups = {word.lstrip("~").rstrip("/") for word in own.users.split() if word.endswith("/")}
    allowed, barred = _expand(own.users, user_groups)
    if allowed is not None and groups <= user_groups.keys():
        queue.allowed_users = sorted(allowed - barred)


def queue_hosts(hosts: str, groups: Groups, everyone: set[str]) -> set[str]:
    chosen, excluded = _expand(hosts, groups)
    return (everyone if chosen is None else chosen & everyone) - excluded


def _expand(text: str, groups: Groups) -> tuple[set[str] | None, set[str]]:
    """Split a list such as `big/ cn7+2 ~cn3` into those it takes in, where None is all, and those it leaves out."""
    chosen: set[str] = set()
    excluded: set[str] = set()
    for word in text.split() or ["all"]:
        name = word.lstrip("~").partition("+")[0].rstrip("/")
        (excluded if word.startswith("~") else chosen).update(groups.get(name, [name]))
    return None if chosen & {"all", "others"} else chosen, excluded
