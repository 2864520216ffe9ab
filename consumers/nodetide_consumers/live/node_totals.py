"""A node's summary, and the sums over nodes."""

from collections import Counter
from collections.abc import Collection
from operator import attrgetter

from nodetide_consumers.model.arithmetic import ratio, total
from nodetide_consumers.model.gpus import usable_gpus, whole_gpus
from nodetide_consumers.model.joined import LiveNode
from nodetide_consumers.model.present_use import node_cpu_use
from nodetide_schemas.sample import Sample
from nodetide_schemas.state import Capacity, NodeState


def node_state(node: LiveNode) -> NodeState:
    state = NodeState(name=node.name, up=node.sample is not None, unlisted=node.unlisted)
    if (scheduled := node.scheduled) is not None:
        state.state, state.available, state.reason = scheduled.state, scheduled.available, scheduled.reason
        state.flags, state.queues, state.jobs = scheduled.flags, scheduled.queues, len(node.allocations)
        state.cpus, state.cpus_alloc = scheduled.cpus, scheduled.cpus_alloc
        state.mem_total, state.mem_alloc = scheduled.mem, scheduled.mem_alloc
        state.gpus, state.gpus_alloc = scheduled.gpus, scheduled.gpus_alloc
    if (reading := node.reading) is not None:
        state.sampled = reading.taken
        state.host = reading.host if reading.host != node.name else None
        if node.sample is not None:
            state.clock_skew = reading.clock_skew
            _add_measured(state, node.sample)
            _add_jobs(state, node, node.sample)
    return state


def capacity(nodes: Collection[NodeState]) -> Capacity:
    summed = [name for name in Capacity.__struct_fields__ if not name.startswith("nodes")]
    return Capacity(
        nodes=len(nodes),
        nodes_up=sum(node.up for node in nodes),
        nodes_available=total(node.available for node in nodes),
        **{name: total(map(attrgetter(name), nodes)) for name in summed},
    )


def _add_measured(state: NodeState, sample: Sample) -> None:
    state.cpus = state.cpus or sample.cpus
    state.cpu_busy, state.power_w = sample.cpu_busy, sample.power_w
    if sample.cpu_busy is not None and sample.cpus is not None:
        state.cpus_used = round(sample.cpu_busy * sample.cpus, 4)
    if sample.load is not None:
        state.load1 = sample.load[0]
    if sample.mem_total is not None:
        state.mem_total = sample.mem_total
        if sample.mem_available is not None:
            state.mem_used = max(0, sample.mem_total - sample.mem_available)
            state.mem_share = ratio(state.mem_used, sample.mem_total)
    if sample.gpus:
        gpus = whole_gpus(sample)
        utils = [gpu.util for gpu in gpus if gpu.util is not None]
        state.gpus = state.gpus or len(gpus)
        state.gpus_used = total(utils)
        state.gpu_busy = ratio(state.gpus_used, len(utils))
        state.gpu_power_w = total(gpu.power_w for gpu in gpus)
        if len(sample.gpus) > len(gpus) and state.gpus == len(usable_gpus(sample)):
            # The scheduler counts partitions, so a GPU's use stands for as many GPUs as it has partitions.
            partitions = Counter(gpu.parent for gpu in sample.gpus)
            state.gpus_used = total(gpu.util * (partitions[gpu.uuid] or 1) for gpu in gpus if gpu.util is not None)


def _add_jobs(state: NodeState, node: LiveNode, sample: Sample) -> None:
    if sample.jobs is None:
        return
    jobs = node.jobs
    if sessions := len(sample.jobs) - len(jobs):
        state.jobs, state.sessions = len(jobs), sessions + sample.jobs_omitted
    else:
        state.jobs = len(jobs) + sample.jobs_omitted
    held, state.cpu_efficiency = node_cpu_use(node, jobs)
    if node.scheduled is None and held:
        state.cpus_alloc = held
