"""Nodes, partitions and fair shares as JSON, in the shapes of Slurm 21.08 to 26.05."""

from collections.abc import Callable

import msgspec

from nodetide_agent.poller.schedulers.slurm import values
from nodetide_agent.poller.schedulers.slurm.json_values import Number, Shape, mebibytes, whole, words
from nodetide_agent.poller.schedulers.slurm.node_states import node_state
from nodetide_agent.poller.schedulers.slurm.resources import gpus_in_use, parse_gpus
from nodetide_agent.poller.schedulers.slurm.sinfo import other_name
from nodetide_agent.poller.schedulers.slurm.statistics import share_factor
from nodetide_schemas.scheduler import FairShare, Node, Queue

_NO_PREEMPTION = frozenset({"disabled", "off", "gang", "gang_schedule"})
_AS_THE_CLUSTER = "CLUSTER_GLOBAL"


class JsonNode(Shape):
    name: str
    state: str | list[str] = ""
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
    state = node_state(raw.name, "+".join([*words(raw.state), *(raw.state_flags or ())]))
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
        gpus_alloc=gpus_in_use(raw.gres_used or ""),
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


class _Groups(Shape):
    allowed: str | None = None


class JsonPartition(Shape):
    name: str
    flags: list[str] | None = None
    state: str | None = None
    total_cpus: Number = None
    max_time_limit: Number = None
    default_time_limit: Number = None
    preemption_mode: list[str] | None = None
    preempt_mode: list[str] | None = None
    allowed_groups: str | None = None
    groups: _Groups = msgspec.field(default_factory=_Groups)
    partition: _PartitionState = msgspec.field(default_factory=_PartitionState)
    cpus: _Total = msgspec.field(default_factory=_Total)
    maximums: _Limits = msgspec.field(default_factory=_Limits)
    defaults: _Limits = msgspec.field(default_factory=_Limits)


def queue_of_json(raw: JsonPartition, cluster_preempt_mode: Callable[[], list[str]] = list) -> Queue:
    """`cluster_preempt_mode` is asked only for a partition that leaves preemption to the cluster's setting."""
    modes = raw.preemption_mode or raw.preempt_mode or []
    if _AS_THE_CLUSTER in modes:
        modes = cluster_preempt_mode()
    state = words(raw.state or raw.partition.state)
    return Queue(
        name=raw.name,
        # 23.02 does not state it.
        available=not state or "UP" in state,
        default="default" in map(str.lower, raw.flags or ()),
        cpus=whole(raw.cpus.total if raw.total_cpus is None else raw.total_cpus),
        time_limit=values.minutes(whole(raw.max_time_limit or raw.maximums.time)),
        default_time_limit=values.minutes(whole(raw.default_time_limit or raw.defaults.time)),
        # Releases between 22.05 and 26.05 do not state it.
        preemption=bool(set(map(str.lower, modes)) - _NO_PREEMPTION) if modes else None,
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
        if "USER" not in words(raw.type):
            depth = depths[raw.name] = depths.get(raw.parent, -1) + 1
            shares.append(FairShare(account=raw.name, depth=depth, factor=_factor(raw)))
    # Under Fair Tree only users have a factor. sshare leaves the accounts' blank, and the JSON has 0.
    if not any(share.factor for share in shares):
        for share in shares:
            share.factor = None
    for raw in listed:
        # As from sshare, the root has the standing of its user.
        if shares and "USER" in words(raw.type) and raw.name == raw.parent == shares[0].account:
            shares[0].factor = _factor(raw)
    return shares


def _factor(raw: JsonShare) -> float | None:
    factor = raw.fairshare.factor
    if isinstance(factor, _Factor):
        factor = factor.number if factor.set else None
    return share_factor(factor)
