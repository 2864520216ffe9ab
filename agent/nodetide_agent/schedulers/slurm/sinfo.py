"""Nodes and partitions from one call of `sinfo -N`, which prints a node once for each of its partitions."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide_agent.schedulers.slurm import values
from nodetide_agent.schedulers.slurm.node_states import parse_node_state
from nodetide_agent.schedulers.slurm.resources import parse_gpus
from nodetide_schemas.scheduler import Node, Queue

COLUMNS = (
    *("NodeList", "Partition", "Available", "Time", "DefaultTime", "NodeHost", "NodeAddr", "StateLong"),
    *("StateComplete", "CPUsState", "Sockets", "Memory", "AllocMem", "FreeMem", "CPUsLoad", "Gres", "GresUsed"),
    *("PreemptMode", "Groups", "Features", "Version", "Reason"),
)


class Cluster(NamedTuple):
    nodes: list[Node]
    queues: list[Queue]
    allowed_groups: dict[str, str]
    """Each partition's AllowGroups."""
    version: str | None
    """The newest release of Slurm on any node."""


def read_rows(rows: Iterable[list[str]]) -> Cluster:
    nodes: dict[str, Node] = {}
    queues: dict[str, Queue] = {}
    allowed_groups = {}
    versions = set()
    for row in rows:
        name, partition = row[0], row[1].removesuffix("*")
        if (queue := queues.get(partition)) is None:
            fields = dict(zip(COLUMNS, row, strict=True))
            queue = queues[partition] = _queue(fields)
            allowed_groups[partition] = fields["Groups"]
        if not name:
            continue  # a partition without nodes
        if (node := nodes.get(name)) is None:
            fields = dict(zip(COLUMNS, row, strict=True))
            node = nodes[name] = _node(fields)
            versions.add(fields["Version"])
        if partition not in node.queues:
            node.queues = sorted([*node.queues, partition])
            queue.cpus = (queue.cpus or 0) + (node.cpus or 0)
    newest = max(versions - values.ABSENT, default=None)
    return Cluster(list(nodes.values()), list(queues.values()), allowed_groups, newest)


def _queue(fields: dict[str, str]) -> Queue:
    return Queue(
        name=fields["Partition"].removesuffix("*"),
        available=fields["Available"] == "up",
        default=fields["Partition"].endswith("*"),
        cpus=0,
        time_limit=values.duration(fields["Time"]),
        default_time_limit=values.duration(fields["DefaultTime"]),
        preemption=preempts(fields["PreemptMode"]),
    )


def _node(fields: dict[str, str]) -> Node:
    name = fields["NodeList"]
    state = parse_node_state(fields["StateComplete"])
    allocated, _, unusable, total = fields["CPUsState"].split("/")
    # sinfo calls a draining node allocated however few of its CPUs are.
    partly_used = state.base == "allocated" and "drain" in state.flags and unusable != "0"
    return Node(
        name=name,
        hostname=other_name(fields["NodeHost"], name),
        address=other_name(fields["NodeAddr"], name),
        available=state.available,
        state="mixed" if partly_used else state.base,
        flags=state.flags,
        native_state=fields["StateLong"],
        reason=values.text(fields["Reason"]),
        cpus=values.count(total),
        cpus_alloc=values.count(allocated),
        sockets=values.count(fields["Sockets"]),
        mem=values.size(fields["Memory"], values.MIB),
        mem_alloc=values.size(fields["AllocMem"], values.MIB),
        mem_free=values.size(fields["FreeMem"], values.MIB),
        load=None if fields["CPUsLoad"] in values.ABSENT else float(fields["CPUsLoad"]),
        gpus=parse_gpus(fields["Gres"]).total,
        gpus_alloc=parse_gpus(fields["GresUsed"]).total,
        features=values.name_list(fields["Features"]),
    )


def other_name(value: str | None, name: str) -> str | None:
    """Return a node's host name or address only if it differs from its name."""
    return None if value == name else values.text(value)


def preempts(mode: str) -> bool | None:
    return bool(set(mode.split(",")) - {"OFF", "GANG"}) if mode else None
