"""Nodes and partitions from one call of `sinfo -N`, which prints a node once for each of its partitions."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import convert_each, readable
from nodetide_agent.poller.schedulers.slurm import values
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.node_states import node_state
from nodetide_agent.poller.schedulers.slurm.resources import gpus_in_use, parse_gpus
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

    def take(row: list[str]) -> Queue:
        if len(row) != len(COLUMNS):
            raise ValueError(f"it has {len(row)} columns instead of {len(COLUMNS)}")
        name, partition = row[0], row[1].removesuffix("*")
        if (queue := queues.get(partition)) is None:
            fields = SlurmFields(zip(COLUMNS, row, strict=True))
            queue = queues[partition] = _queue(fields)
            allowed_groups[partition] = fields["Groups"]
        if not name:
            return queue  # a partition without nodes
        if (node := nodes.get(name)) is None:
            fields = SlurmFields(zip(COLUMNS, row, strict=True))
            node = nodes[name] = _node(fields)
            versions.add(fields["Version"])
        if partition not in node.queues:
            node.queues = sorted([*node.queues, partition])
            queue.cpus = (queue.cpus or 0) + (node.cpus or 0)
        return queue

    readable("sinfo", convert_each(enumerate(rows, 2), take))
    newest = max(versions - values.ABSENT, default=None)
    return Cluster(list(nodes.values()), list(queues.values()), allowed_groups, newest)


def _queue(fields: SlurmFields) -> Queue:
    return Queue(
        name=fields["Partition"].removesuffix("*"),
        available=fields["Available"] == "up",
        default=fields["Partition"].endswith("*"),
        cpus=0,
        time_limit=fields.read("Time", values.duration),
        default_time_limit=fields.read("DefaultTime", values.duration),
        preemption=preempts(fields["PreemptMode"]),
    )


def _node(fields: SlurmFields) -> Node:
    name = fields["NodeList"]
    state = node_state(name, fields["StateComplete"])
    allocated, _, unusable, total = fields.read("CPUsState", _cpus_by_state) or (None,) * 4
    # sinfo calls a draining node allocated however few of its CPUs are.
    partly_used = state.base == "allocated" and "drain" in state.flags and unusable
    return Node(
        name=name,
        hostname=other_name(fields["NodeHost"], name),
        address=other_name(fields["NodeAddr"], name),
        available=state.available,
        state="mixed" if partly_used else state.base,
        flags=state.flags,
        native_state=fields["StateLong"],
        reason=values.text(fields["Reason"]),
        cpus=total,
        cpus_alloc=allocated,
        sockets=fields.read("Sockets", values.count),
        mem=fields.read("Memory", values.mebibytes),
        mem_alloc=fields.read("AllocMem", values.mebibytes),
        mem_free=fields.read("FreeMem", values.mebibytes),
        load=fields.read("CPUsLoad", values.decimal),
        gpus=parse_gpus(fields["Gres"]).total,
        gpus_alloc=gpus_in_use(fields["GresUsed"]),
        features=values.name_list(fields["Features"]),
    )


def _cpus_by_state(counts: str) -> list[int | None]:
    if counts.count("/") != 3:
        raise ValueError(f"{counts[:40]!r} is not allocated/idle/other/total")
    return [values.count(part) for part in counts.split("/")]


def other_name(value: str | None, name: str) -> str | None:
    """Return a node's host name or address only if it differs from its name."""
    return None if value == name else values.text(value)


def preempts(mode: str) -> bool | None:
    return bool(set(mode.split(",")) - {"OFF", "GANG"}) if mode else None
