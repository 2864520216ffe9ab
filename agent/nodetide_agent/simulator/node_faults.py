"""How nodes go wrong. Each model breaks a node now, and says how to mend it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import exp, log
from random import Random
from typing import NamedTuple

from nodetide_agent.simulator.batch_system import BatchSystem
from nodetide_agent.simulator.behaviour import Use
from nodetide_agent.simulator.machines import GIB, NODES_PER_RACK, SimGpu, SimNode
from nodetide_agent.simulator.maintenance import Maintenance
from nodetide_agent.simulator.timeline import DAY, MINUTE, Timeline
from nodetide_schemas.sample import StrayUse
from nodetide_schemas.scheduler import Job


@dataclass
class Scene:
    """The parts of the simulation that a fault may change."""

    batch: BatchSystem
    maintenance: Maintenance
    timeline: Timeline
    rng: Random

    def is_undisturbed(self, node: SimNode) -> bool:
        return not node.flag and node.reserved_until <= self.timeline.now


@dataclass
class Damage:
    mend: Callable[[], None]
    details: dict[str, float]
    nodes: list[SimNode] | None = None
    """The nodes affected, if the fault spreads beyond the chosen one."""
    job: Job | None = None
    also: list[str] = field(default_factory=list)


def _log_uniform(rng: Random, low: float, high: float) -> float:
    return exp(rng.uniform(log(low), log(high)))


def silent(node: SimNode, length: float, scene: Scene) -> Damage:
    """An agent or a rack's management switch dies, while the scheduler still hears from the nodes."""
    fleet = scene.batch.nodes
    first = fleet.index(node) // NODES_PER_RACK * NODES_PER_RACK
    whole_rack = len(fleet) >= 4 * NODES_PER_RACK and scene.rng.random() < 0.2
    nodes = list(filter(scene.is_undisturbed, fleet[first : first + NODES_PER_RACK])) if whole_rack else [node]
    for member in nodes:
        member.silent = True

    def mend() -> None:
        for member in nodes:
            member.silent = False
            scene.maintenance.restart_agent(member)

    return Damage(mend, {"nodes": len(nodes)}, nodes)


def memory_exhausted(node: SimNode, length: float, scene: Scene) -> Damage:
    """Files in a tmpfs, or a kernel leak, take what the jobs have left. Half of such nodes thrash."""
    node.squeezed_to = _log_uniform(scene.rng, 0.002, 0.04)
    node.swap_rate = scene.rng.choice((0.0, _log_uniform(scene.rng, 1e7, 2e8)))

    def mend() -> None:
        node.squeezed_to, node.swap_rate = None, 0.0

    return Damage(mend, {"share_available": node.squeezed_to, "swap_rate": node.swap_rate})


def stray_processes(node: SimNode, length: float, scene: Scene) -> Damage:
    """Processes started over ssh, outside the scheduler."""
    rng = scene.rng
    procs, user = rng.choice((1, 1, 2, 4, 8)), rng.randint(1, 5)
    cpus = round(procs * rng.uniform(0.7, 1), 2)
    mem = int(_log_uniform(rng, 0.1, 8) * GIB)
    node.stray = StrayUse(uid=20_000 + user, user=f"user{user:03}", procs=procs, cpus_used=cpus, mem=mem)
    return Damage(partial(setattr, node, "stray", None), {"cpus_used": cpus, "mem": mem})


def leftover_job(node: SimNode, length: float, scene: Scene) -> Damage:
    """A cancelled job's processes outlive it, still computing or stuck in the kernel."""
    part = scene.rng.choice(node.parts)
    job, pace = part.job, scene.rng.choice((0.0, scene.rng.uniform(0.1, 1)))
    scene.batch.end(job, "cancelled", leave=part)

    def distort(use: Use, age: float, rank: int) -> None:
        use.cpu *= pace

    job.distortion = distort
    return Damage(partial(scene.batch.release, part), {"share_of_former_cpu": pace}, job=job.record)


def clock_wrong(node: SimNode, length: float, scene: Scene) -> Damage:
    """A clock that jumps, as when it is set from a hardware clock that is adrift or on local time."""
    right = node.clock_error
    node.clock_error = scene.rng.choice((-1, 1)) * _log_uniform(scene.rng, 2 * MINUTE, DAY)
    return Damage(partial(setattr, node, "clock_error", right), {"skew_s": node.clock_error})


def _busy_gpu(node: SimNode, rng: Random) -> SimGpu:
    return rng.choice([gpu for part in node.parts for gpu in part.gpus])


def gpu_missing(node: SimNode, length: float, scene: Scene) -> Damage:
    """A GPU falls off the bus."""
    gpu = _busy_gpu(node, scene.rng)
    gpu.missing = True
    return Damage(partial(setattr, gpu, "missing", False), {"gpu_minor": gpu.minor}, also=["job_gpu_idle"])


def gpu_throttled(node: SimNode, length: float, scene: Scene) -> Damage:
    """A failed fan or power supply holds a GPU's clocks down."""
    gpu = _busy_gpu(node, scene.rng)
    gpu.throttled = scene.rng.choice(("thermal", "thermal", "hardware"))
    return Damage(partial(setattr, gpu, "throttled", None), {"gpu_minor": gpu.minor})


def gpu_errors(node: SimNode, length: float, scene: Scene) -> Damage:
    """Failing memory gives one uncorrected error, or a few. The count stays until the node reboots."""
    gpu, errors = _busy_gpu(node, scene.rng), scene.rng.choice((1, 1, 2, 5, 20))

    def count_error() -> None:
        gpu.errors += 1

    count_error()
    for _ in range(errors - 1):
        scene.timeline.after(scene.rng.uniform(0, length), count_error)
    return Damage(lambda: None, {"gpu_minor": gpu.minor, "errors": errors})


def gpu_xid(codes: tuple[int, ...], node: SimNode, length: float, scene: Scene) -> Damage:
    """The driver reports an Xid, and the GPU is reset at the fault's end."""
    gpu, code = _busy_gpu(node, scene.rng), scene.rng.choice(codes)
    gpu.xid = code, scene.timeline.now
    return Damage(partial(setattr, gpu, "xid", None), {"gpu_minor": gpu.minor, "xid": code})


def _has_busy_gpu(node: SimNode) -> bool:
    return bool(node.gpus and node.parts)


class NodeFault(NamedTuple):
    cause: Callable[[SimNode, float, Scene], Damage]
    suits: Callable[[SimNode], bool] = lambda node: True


NODE_FAULTS = {
    "node_silent": NodeFault(silent),
    "node_memory_exhausted": NodeFault(memory_exhausted),
    "node_stray_processes": NodeFault(stray_processes),
    "node_leftover_job": NodeFault(leftover_job, lambda node: bool(node.parts)),
    "node_clock_wrong": NodeFault(clock_wrong),
    "node_gpu_missing": NodeFault(gpu_missing, _has_busy_gpu),
    "node_gpu_throttled": NodeFault(gpu_throttled, _has_busy_gpu),
    "node_gpu_errors": NodeFault(gpu_errors, _has_busy_gpu),
    "node_gpu_degraded": NodeFault(partial(gpu_xid, (63, 92, 94)), _has_busy_gpu),
    "node_gpu_app_error": NodeFault(partial(gpu_xid, (13, 31, 43)), _has_busy_gpu),
}
