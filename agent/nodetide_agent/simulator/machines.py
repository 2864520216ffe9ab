"""The state of simulated nodes, and of the jobs on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from uuid import UUID

from nodetide_agent.simulator.behaviour import Behaviour, Distortion
from nodetide_schemas.sample import StrayUse
from nodetide_schemas.scheduler import Job

GIB = 2**30
CPUS = 64
MEM_TOTAL = 252 * GIB
MEM_PER_CPU = 3840 * 2**20
GPUS = 4
CPUS_PER_GPU = CPUS // GPUS
GPU_MODEL = "a100"
NODES_PER_RACK = 32

QUEUE_SHARES = {"shared": 0.5, "mpi": 0.35, "gpu": 0.15}
_NAME_PREFIXES = {"shared": "cn", "mpi": "mpi", "gpu": "gpu"}


@dataclass(slots=True, eq=False)
class SimGpu:
    uuid: str
    minor: int
    missing: bool = False
    throttled: str | None = None
    errors: int = 0
    xid: tuple[int, float] | None = None
    """The code and time of its last Xid."""


@dataclass(slots=True, eq=False)
class SimJob:
    record: Job
    """As the scheduler shows it. Records are replaced and never changed, since messages share them."""
    behaviour: Behaviour
    start: float
    parts: list[SimJobPart] = field(default_factory=list)
    distortion: Distortion | None = None


@dataclass(slots=True, eq=False)
class SimJobPart:
    """One job on one node, with the counters that its cgroup would hold."""

    job: SimJob
    node: SimNode
    rank: int
    cpus: int
    gpus: list[SimGpu]
    since_ms: int
    read_at: float
    cpu_s: float = 0.0
    energy_j: float = 0.0
    read: int = 0
    written: int = 0
    mem_peak: int = 0
    charged_peak: int = 0
    oom_kills: int = 0
    looked_at: float | None = None
    cpu_s_at_look: float = 0.0
    leftover: bool = False
    """The scheduler has ended the job, and believes these resources free."""


@dataclass(slots=True, eq=False)
class SimNode:
    name: str
    queue: str
    gpus: list[SimGpu]
    booted: float
    clock_error: float
    parts: list[SimJobPart] = field(default_factory=list)

    # Whether the scheduler has the node in service.
    flag: str | None = None
    """`drain` or `powered_down`."""
    powered: bool = True

    # The agent, and the kernel's counters.
    epoch: str = ""
    seq: int = 0
    cpu_s: float = 0.0
    energy_j: float = 0.0
    oom_kills: int = 0
    swapped: int = 0
    load: tuple[float, float, float] | None = None
    mem_free: int | None = None
    traffic: list[int] = field(default_factory=lambda: [0] * 10)
    """Bytes read, then written, for each of five kinds of device."""

    # Faults.
    reserved_until: float = 0.0
    """No other fault or maintenance may start here before this time, so that the ground truth is unambiguous."""
    silent: bool = False
    squeezed_to: float | None = None
    """Something outside the jobs leaves only this share of memory available."""
    swap_rate: float = 0.0
    stray: StrayUse | None = None

    @property
    def free_cpus(self) -> int:
        """The CPUs that a new job may take."""
        if self.flag:
            return 0
        return CPUS - sum(CPUS if part.leftover else part.cpus for part in self.parts)

    def free_gpus(self) -> list[SimGpu]:
        return [gpu for gpu in self.gpus if not any(gpu in part.gpus for part in self.parts)]


def build_nodes(count: int, queues: Sequence[str], now: float, rng: Random) -> list[SimNode]:
    """Share the nodes among the queues. The first queue takes what rounding leaves."""
    chosen = [queue for queue in QUEUE_SHARES if queue in queues]
    total = sum(QUEUE_SHARES[queue] for queue in chosen)
    sizes = [round(count * QUEUE_SHARES[queue] / total) for queue in chosen[1:]]
    width = len(str(count))
    return [
        _build_node(f"{_NAME_PREFIXES[queue]}{number:0{width}}", queue, now, rng)
        for queue, size in zip(chosen, [count - sum(sizes), *sizes], strict=True)
        for number in range(1, size + 1)
    ]


def _build_node(name: str, queue: str, now: float, rng: Random) -> SimNode:
    gpus = [SimGpu(f"GPU-{UUID(int=rng.getrandbits(128))}", minor) for minor in range(GPUS if queue == "gpu" else 0)]
    uptime = rng.uniform(4e5, 8e6)
    return SimNode(name, queue, gpus, now - uptime, clock_error=rng.gauss(0, 0.02), cpu_s=uptime * CPUS * 0.8)
