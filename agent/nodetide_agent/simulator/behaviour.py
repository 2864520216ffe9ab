"""What a healthy job does with its allocation, including the phases that look like faults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, inf
from random import Random

from nodetide_agent.simulator.timeline import HOUR, MINUTE


@dataclass(slots=True)
class Use:
    """What a job is doing on one node at one moment, before noise. Shares are of what it was allocated."""

    cpu: float
    mem: float
    read_rate: float
    write_rate: float
    gpu_util: float
    gpu_power: float
    """As a share of the GPU's power limit."""
    iowait: float = 0.0
    threads_per_cpu: float = 1.0
    idle_gpus: int = 0
    pinned_to: int = 0
    """If not 0, its threads may run on only this many CPUs."""
    stuck_threads: int = 0
    gpu_spinning: bool = False
    """The GPUs are mostly in a wait loop, so their readings lose the noise of real work."""
    exchanges: bool = True
    """Its nodes send each other data."""


Distortion = Callable[[Use, float, int], None]
"""A fault, which changes a job's use given the job's age and the node's rank in it."""


@dataclass(slots=True)
class Behaviour:
    cpu: float
    mem: float
    gpu_util: float
    gpu_power: float
    io_rate: float
    cache_fill: float
    """The share of its spare memory that page cache fills. At 1, the cgroup's usage equals its limit."""
    startup_s: float
    climb_s: float
    climbs_evenly: bool
    checkpoint_every: float = inf
    checkpoint_s: float = 0.0
    io_phase_every: float = inf
    io_phase_s: float = 0.0
    memory_shape: Callable[[float], float] | None = None
    """Gives, for an age, the share of `mem` that is in use."""
    parallel_from: float = 0.0
    parallel_until: float = inf
    serial_cpu: float = 0.0
    """The share of its CPUs that it uses outside those two times."""
    network_bound: bool = False
    """Its GPUs mostly wait for the fabric, which keeps them fully utilised at a flat, low power."""

    def use_at(self, age: float) -> Use:
        mem = self.mem * self.memory_shape(age) if self.memory_shape else self._memory_at(age)
        io = self.io_rate
        if age < self.startup_s:
            return Use(0.04, mem, io * 40, 0.0, 0.0, 0.0, iowait=0.2)
        if not self.parallel_from <= age < self.parallel_until:
            return Use(self.serial_cpu, mem, io * 0.3, io * 0.1, 0.0, 0.0, exchanges=False)
        if age % self.checkpoint_every > self.checkpoint_every - self.checkpoint_s:
            return Use(0.02, mem, 0.0, io * 150, 0.0, 0.0, iowait=0.5)
        if age % self.io_phase_every > self.io_phase_every - self.io_phase_s:
            return Use(self.cpu * 0.2, mem, io * 100, io * 20, self.gpu_util * 0.1, self.gpu_power * 0.3, iowait=0.6)
        return Use(self.cpu, mem, io * 0.3, io * 0.1, self.gpu_util, self.gpu_power, gpu_spinning=self.network_bound)

    def mean_cpu_until(self, age: float) -> float:
        """Estimate the share of its CPUs that the job has used so far."""
        return sum(self.use_at(age * (step + 0.5) / 8).cpu for step in range(8)) / 8

    def _memory_at(self, age: float) -> float:
        if age >= 2 * self.climb_s:
            return self.mem
        progress = min(age / self.climb_s, 1.0) if self.climbs_evenly else 1 - exp(-3 * age / self.climb_s)
        return self.mem * (0.05 + 0.95 * progress)


def healthy_behaviour(rng: Random) -> Behaviour:
    # Small kernels keep a GPU fully "utilised" at low power. A hang looks the same, except that no data moves.
    small_kernels = rng.random() < 0.15
    gpu_util = 1.0 if small_kernels else rng.uniform(0.6, 1.0)
    behaviour = Behaviour(
        cpu=rng.triangular(0.78, 1.0, 0.99),
        mem=rng.uniform(0.42, 0.85),
        gpu_util=gpu_util,
        gpu_power=rng.uniform(0.3, 0.5) if small_kernels else gpu_util * rng.uniform(0.7, 1.05),
        io_rate=rng.lognormvariate(13.5, 0.7),
        cache_fill=1.0 if rng.random() < 0.25 else rng.uniform(0.02, 0.5),
        startup_s=rng.triangular(5, 5 * MINUTE, 20),
        climb_s=rng.uniform(5, 30) * MINUTE if rng.random() < 0.25 else rng.uniform(20, 180),
        climbs_evenly=rng.random() < 0.5,
    )
    style = rng.random()
    if style < 0.3:
        behaviour.checkpoint_every = rng.uniform(0.4, 1.5) * HOUR
        behaviour.checkpoint_s = rng.uniform(0.5, 4) * MINUTE
    elif style < 0.5:
        behaviour.io_phase_every = rng.uniform(1, 2) * HOUR
        behaviour.io_phase_s = rng.uniform(3, 12) * MINUTE
    return behaviour
