"""PBS node attributes, as nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import Fields, UnreadableState, convert_each, required
from nodetide_agent.poller.schedulers.common.values import count, size
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.pbs.listings import NAME, Entries
from nodetide_schemas.scheduler import Node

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


def read_nodes(entries: Entries) -> Iterator[Node | BadRow]:
    """Give a node for each host, since jobs and agents name hosts. PBS may split one into a vnode for each socket."""
    hosts: defaultdict[str, list[Node]] = defaultdict(list)
    for vnode in convert_each(entries, _vnode):
        if isinstance(vnode, BadRow):
            yield vnode
        else:
            hosts[vnode.name.partition("[")[0]].append(vnode)
    for name, vnodes in hosts.items():
        yield vnodes[0] if vnodes[0].name == name and len(vnodes) == 1 else _host(name, vnodes)


def _host(name: str, vnodes: list[Node]) -> Node:
    """Add up `cn1[0]`, `cn1[1]` and `cn1`, which usually has no resources of its own."""
    working = [vnode for vnode in vnodes if vnode.cpus] or vnodes
    host = replace(next((vnode for vnode in working if vnode.available), working[0]), name=name)
    host.hostname = None if host.hostname == name else host.hostname
    host.queues = sorted({queue for vnode in working for queue in vnode.queues})
    for resource in ("cpus", "cpus_alloc", "mem", "mem_alloc", "gpus", "gpus_alloc"):
        known = [amount for vnode in vnodes if (amount := getattr(vnode, resource)) is not None]
        setattr(host, resource, values.total(known))
    host.logical_cpus = max((vnode.logical_cpus or 0 for vnode in vnodes), default=0) or None
    if host.logical_cpus and host.logical_cpus < (host.cpus or 0):
        host.logical_cpus = None  # It was one vnode's.
    if host.state != "down":
        full = all(vnode.state == "allocated" for vnode in working)
        host.state = "allocated" if full else values.node_state(host.cpus, host.cpus_alloc)
    return host


def _vnode(fields: Fields) -> Node:
    # Where `pbsnodes -a` sums a host's vnodes, it lists each of their states, and marks other values that differ.
    fields = {name: value for name, value in fields.items() if value != "<various>" or name == "state"}
    if not (native := fields.get("state", "").strip()):
        raise UnreadableState(required(fields, NAME).partition("[")[0], native)
    words = {word.strip().lower() for word in native.split(",")}
    flags = sorted({_FLAGS[word] for word in words if word in _FLAGS})
    node = Node(
        name=required(fields, NAME),
        available=not set(flags) - {"reserved"},
        flags=flags,
        native_state=native,
        reason=(fields.get("comment") or fields.get("note")) if flags else None,
        queues=fields.get("queue", "").replace(",", " ").split(),
    )
    if "np" in fields:
        _add_torque_resources(node, fields)
    else:
        _add_resources(node, fields)
    if "not_responding" in flags:
        node.state = "down"
    else:
        full = words & _FULL and "free" not in words
        node.state = "allocated" if full else values.node_state(node.cpus, node.cpus_alloc)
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
