"""Shapes of real, healthy jobs that are easily taken for faults."""

from collections.abc import Callable
from math import exp, sin
from random import Random

from nodetide_agent.simulator.behaviour import Behaviour
from nodetide_agent.simulator.timeline import HOUR, MINUTE

MemoryShape = Callable[[float], float]


def _sawtooth(rng: Random) -> MemoryShape:
    """Each cycle gathers results in memory, and frees them once they are written."""
    period, bend = rng.uniform(10, 38) * MINUTE, rng.choice((1.0, 0.7))
    return lambda age: float(0.15 + 0.85 * (age % period / period) ** bend)


def _restless(rng: Random) -> MemoryShape:
    """Work arrays come and go on top of a level that stays."""
    slow, fast = rng.uniform(3, 20) * MINUTE, rng.uniform(10, 60)
    return lambda age: 0.92 + 0.05 * sin(age / slow) + 0.03 * sin(age / fast)


def _late_climb(rng: Random) -> MemoryShape:
    """A later stage fills a cache, quickly at first."""
    begins, pace = rng.uniform(0.5, 2) * HOUR, rng.uniform(3, 30) * MINUTE
    return lambda age: 1 - 0.4 * exp(-max(0.0, age - begins) / pace)


def _harmless_leak(rng: Random) -> MemoryShape:
    """It is too slow to reach the limit within any time limit."""
    hourly = rng.uniform(0.001, 0.004)
    return lambda age: 0.85 + hourly * age / HOUR


_MEMORY_SHAPES = (_sawtooth, _restless, _late_climb, _harmless_leak)


def add_lookalikes(behaviour: Behaviour, nodes: int, cpus_per_node: int, run_s: float, rng: Random) -> None:
    if rng.random() < 0.3:
        behaviour.memory_shape, behaviour.mem = rng.choice(_MEMORY_SHAPES)(rng), rng.uniform(0.62, 0.85)
    if rng.random() < 0.2:
        behaviour.serial_cpu = 1 / cpus_per_node
        behaviour.parallel_from = min(rng.uniform(0, 40) * MINUTE, 0.2 * run_s)
        behaviour.parallel_until = run_s * rng.uniform(0.92, 1)
    if nodes > 1 and rng.random() < 0.2:
        behaviour.network_bound, behaviour.gpu_util, behaviour.gpu_power = True, 1.0, rng.uniform(0.25, 0.35)
