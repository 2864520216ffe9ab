"""Hosts and queues, from `qhost -xml` and `qstat -xml -f`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.documents import child_texts, line_of
from nodetide_agent.poller.schedulers.common.records import Fields, convert_each
from nodetide_agent.poller.schedulers.common.values import amount, count, duration, total
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.gridengine.resources import GPU_RESOURCES, size
from nodetide_agent.poller.schedulers.losses import reading_from
from nodetide_schemas.scheduler import Node, Queue

# Load alarms and subordination are left out: they mean that a host is busy, not that it is out of service.
_UNUSABLE = frozenset("udDEsCco")
_SYSTEMS = {"lx": "Linux", "sol": "SunOS", "darwin": "Darwin", "fbsd": "FreeBSD"}
_MACHINES = {"amd64": "x86_64", "x86": "i686", "arm64": "aarch64"}


class Instance(NamedTuple):
    """One queue on one host."""

    queue: str
    slots: int | None
    used: int | None
    state: str

    @property
    def usable(self) -> bool:
        return not _UNUSABLE & set(self.state)


def read_hosts(root: Element, gpus_held: dict[str, int] | None = None) -> Iterator[Node | BadRow]:
    """Read `qhost -xml`. It shows only the GPUs that are left, so their number needs those that jobs hold."""
    hosts = ((line_of(host), host) for host in root.findall("host") if host.get("name") != "global")
    return convert_each(hosts, lambda host: _host(host, gpus_held))


def _named(parent: Element, tag: str) -> dict[str, str]:
    return {element.get("name", ""): (element.text or "").strip() for element in parent.findall(tag)}


def _host(host: Element, gpus_held: dict[str, int] | None) -> Node:
    instances = []
    for queue in host.findall("queue"):
        state = _named(queue, "queuevalue")
        slots, used = count(state.get("slots")), count(state.get("slots_used"))
        instances.append(Instance(queue.get("name", ""), slots, used, state.get("state_string", "")))
    node = _node(host.get("name", ""), _named(host, "hostvalue") | _named(host, "resourcevalue"), instances)
    left = {e.get("name"): e.text for e in host.findall("resourcevalue") if e.get("dominance") == "hc"}
    if (free_slots := count(left.get("slots"))) is not None and node.cpus is not None and node.cpus_alloc is not None:
        node.cpus = min(node.cpus, free_slots + node.cpus_alloc)
        node.state = node.state if node.state == "down" else values.node_state(node.cpus, node.cpus_alloc)
    free_gpus = values.first_known(*(count(left.get(name)) for name in GPU_RESOURCES))
    if gpus_held is not None and free_gpus is not None:
        node.gpus_alloc = gpus_held.get(node.name, 0)
        node.gpus = free_gpus + node.gpus_alloc
    return node


def _node(name: str, facts: Fields, instances: list[Instance]) -> Node:
    if not name or not all(instance.queue for instance in instances):
        raise ValueError("a host or a queue has no name")
    reading_from(facts)
    load = values.first_known(amount(facts.get("load_avg")), amount(facts.get("np_load_avg")))
    silent = all("u" in instance.state for instance in instances) if instances else load is None
    closed = bool(instances) and not any(instance.usable for instance in instances)
    system, _, machine = (facts.get("arch") or facts.get("arch_string", "")).partition("-")
    node = Node(
        name=name,
        available=not silent and not closed,
        flags=["not_responding"] if silent else ["drain"] if closed else [],
        native_state="".join(sorted({letter for instance in instances for letter in instance.state})) or None,
        queues=[instance.queue for instance in instances],
        logical_cpus=count(facts.get("num_proc")),
        cpus_alloc=total(instance.used for instance in instances),
        sockets=count(facts.get("m_socket")) or None,
        mem=size(facts.get("mem_total")),
        mem_free=size(facts.get("mem_free")),
        swap=size(facts.get("swap_total")),
        load=amount(facts.get("load_avg")),
        os=_SYSTEMS.get(system.rstrip("0123456789"), system) or None,
        arch=_MACHINES.get(machine, machine) or None,
    )
    node.cpus = total(instance.slots for instance in instances) if instances else node.logical_cpus
    node.state = "down" if silent else values.node_state(node.cpus, node.cpus_alloc)
    return node


def _instances(root: Element) -> Iterator[tuple[Element, str, Instance]]:
    for element in root.iter("Queue-List"):
        fields = child_texts(element)
        queue, _, host = fields.get("name", "").partition("@")
        slots, used = count(fields.get("slots_total")), count(fields.get("slots_used"))
        yield element, host, Instance(queue, slots, used, fields.get("state", ""))


def read_listed_hosts(root: Element) -> Iterator[Node | BadRow]:
    """Read the hosts behind the queue instances of `qstat -xml -f`."""
    hosts: dict[str, tuple[Element, list[Instance]]] = {}
    for element, host, instance in _instances(root):
        hosts.setdefault(host, (element, []))[1].append(instance)
    entries = (
        (line_of(element), (host, child_texts(element) | _named(element, "resource"), instances))
        for host, (element, instances) in hosts.items()
    )
    return convert_each(entries, lambda entry: _node(*entry))


def read_queues(root: Element) -> Iterator[Queue | BadRow]:
    """Read the queues of `qstat -xml -f`, or of `qstat -xml -g c`."""
    queues: defaultdict[str, list[tuple[Element, Instance]]] = defaultdict(list)
    for element, _, instance in _instances(root):
        queues[instance.queue].append((element, instance))
    yield from convert_each(((line_of(members[0][0]), members) for members in queues.values()), _queue)
    yield from convert_each(((line_of(e), child_texts(e)) for e in root.iter("cluster_queue_summary")), _summary)


def _queue(members: list[tuple[Element, Instance]]) -> Queue:
    name = members[0][1].queue
    if not name:
        raise ValueError("a queue has no name")
    limits = [_named(element, "resource") for element, _ in members]

    def longest(resource: str) -> float | None:
        each = [duration(limit.get(resource)) for limit in limits]
        return None if None in each else max(limit or 0 for limit in each)

    return Queue(
        name=name,
        available=any(instance.usable for _, instance in members),
        cpus=total(instance.slots for _, instance in members),
        time_limit=longest("h_rt"),
        default_time_limit=longest("h_rt"),
        cpu_time_limit=longest("h_cpu"),
        default_cpu_time_limit=longest("h_cpu"),
    )


def _summary(fields: Fields) -> Queue:
    slots = count(fields.get("total"))
    if not fields.get("name") or slots is None:
        raise ValueError("a queue has no name or no total")
    closed = sum(count(fields.get(name)) or 0 for name in ("manual_intervention", "temp_disabled"))
    return Queue(name=fields["name"], available=closed < slots, cpus=slots)
