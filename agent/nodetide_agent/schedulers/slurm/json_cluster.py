"""Nodes, partitions and fair shares as JSON, in the shapes of Slurm 21.08 to 26.05."""

import msgspec

from nodetide_agent.schedulers.slurm import values
from nodetide_agent.schedulers.slurm.json_values import Number, Shape, mebibytes, whole, words
from nodetide_agent.schedulers.slurm.node_states import parse_node_state
from nodetide_agent.schedulers.slurm.resources import parse_gpus
from nodetide_agent.schedulers.slurm.sinfo import other_name
from nodetide_agent.schedulers.slurm.statistics import share_factor
from nodetide_schemas.scheduler import FairShare, Node, Queue


class JsonNode(Shape):
    name: str
    state: str | list[str]
    state_flags: list[str] | None = None
    hostname: str | None = None
    address: str | None = None
    reason: str | None = None
    partitions: list[str] | None = None
    cpus: Number = None
    alloc_cpus: Number = None
    sockets: Number = None
    real_memory: Number = None
    alloc_memory: Number = None
    free_memory: Number = None
    free_mem: Number = None
    cpu_load: Number = None
    gres: str | None = None
    gres_used: str | None = None
    features: str | list[str] | None = None
    operating_system: str | None = None
    architecture: str | None = None


def node_of_json(raw: JsonNode) -> Node:
    state = parse_node_state("+".join([*words(raw.state), *(raw.state_flags or ())]))
    load = whole(raw.cpu_load)
    return Node(
        name=raw.name,
        hostname=other_name(raw.hostname, raw.name),
        address=other_name(raw.address, raw.name),
        available=state.available,
        state=state.base,
        flags=state.flags,
        native_state=state.native,
        reason=raw.reason or None,
        queues=sorted(raw.partitions or ()),
        cpus=whole(raw.cpus),
        cpus_alloc=whole(raw.alloc_cpus),
        sockets=whole(raw.sockets),
        mem=mebibytes(raw.real_memory),
        mem_alloc=mebibytes(raw.alloc_memory),
        mem_free=mebibytes(raw.free_memory if raw.free_mem is None else raw.free_mem),
        load=None if load is None else load / 100,
        gpus=parse_gpus(raw.gres or "").total,
        gpus_alloc=parse_gpus(raw.gres_used or "").total,
        features=words(raw.features),
        os=" ".join((raw.operating_system or "").split()[:2]) or None,
        arch=raw.architecture or None,
    )


class _Total(Shape):
    total: Number = None


class _Limits(Shape):
    time: Number = None


class _PartitionState(Shape):
    state: str | list[str] | None = None


class JsonPartition(Shape):
    name: str
    flags: list[str] | None = None
    state: str | None = None
    total_cpus: Number = None
    max_time_limit: Number = None
    default_time_limit: Number = None
    partition: _PartitionState = msgspec.field(default_factory=_PartitionState)
    cpus: _Total = msgspec.field(default_factory=_Total)
    maximums: _Limits = msgspec.field(default_factory=_Limits)
    defaults: _Limits = msgspec.field(default_factory=_Limits)


def queue_of_json(raw: JsonPartition) -> Queue:
    state = words(raw.state or raw.partition.state)
    return Queue(
        name=raw.name,
        # 23.02 does not state it.
        available=not state or "UP" in state,
        default="default" in map(str.lower, raw.flags or ()),
        cpus=whole(raw.cpus.total if raw.total_cpus is None else raw.total_cpus),
        time_limit=values.minutes(whole(raw.max_time_limit or raw.maximums.time)),
        default_time_limit=values.minutes(whole(raw.default_time_limit or raw.defaults.time)),
    )


class _Factor(Shape):
    set: bool = False
    number: float = 0.0


class _FairShare(Shape):
    factor: float | _Factor | None = None


class JsonShare(Shape):
    name: str
    parent: str | None = None
    type: str | list[str] | None = None
    fairshare: _FairShare = msgspec.field(default_factory=_FairShare)


def shares_of_json(listed: list[JsonShare]) -> list[FairShare]:
    """Slurm lists an account before its children."""
    depths: dict[str | None, int] = {}
    shares = []
    for raw in listed:
        if "USER" in words(raw.type):
            continue
        depth = depths[raw.name] = depths.get(raw.parent, -1) + 1
        factor = raw.fairshare.factor
        if isinstance(factor, _Factor):
            factor = factor.number if factor.set else None
        shares.append(FairShare(account=raw.name, depth=depth, factor=share_factor(factor)))
    return shares
