"""How jobs go wrong. Each model changes what a healthy job would do, by an amount drawn afresh each time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from nodetide_agent.simulator.behaviour import Distortion, Use
from nodetide_agent.simulator.timeline import HOUR, MINUTE
from nodetide_agent.simulator.workload import Submission
from nodetide_schemas.scheduler import Job


@dataclass
class Plan:
    """The course of a faulty job. Times are seconds from its start."""

    distortion: Distortion
    details: dict[str, float]
    onset: float = 0.0
    length: float | None = None
    """Seconds from the onset to the job's end, if the fault is what ends the job."""
    rank: int | None = None
    """The rank of the one node that shows the fault, or None if all do."""
    oom_kill_at: float | None = None
    end_state: str = "completed"
    also: list[str] = field(default_factory=list)


def _busy_start(rng: Random) -> float:
    return rng.uniform(20, 50) * MINUTE


def _sleep(use: Use, cpus_share: float) -> None:
    use.cpu, use.read_rate, use.write_rate, use.iowait = cpus_share, 0.0, 0.0, 0.0
    use.exchanges = False


def idle(job: Submission, rng: Random) -> Plan:
    """A forgotten allocation, or a script that waits for input that never comes."""
    cpus = rng.choice((0.0, rng.uniform(0.001, 0.02)))
    job.behaviour.mem = rng.uniform(0.0005, 0.02)

    def distort(use: Use, age: float, rank: int) -> None:
        _sleep(use, cpus / job.cpus_per_node)

    return Plan(distort, {"cpus_used_per_node": cpus}, end_state="cancelled", also=["job_memory_over_requested"])


def stalled(job: Submission, rng: Random) -> Plan:
    """A deadlock, with at most a polling thread left awake."""
    onset, cpus = _busy_start(rng), rng.choice((0.0, rng.uniform(0.001, 0.03)))

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset:
            _sleep(use, cpus / job.cpus_per_node)

    return Plan(distort, {"cpus_used_per_node": cpus}, onset, end_state="cancelled")


def threads_pinned(job: Submission, rng: Random) -> Plan:
    """The launcher binds a task to one or two CPUs, and all of its threads inherit that."""
    cpus = rng.choice((1, 1, 2))
    scale = cpus / job.cpus_per_node / job.behaviour.cpu

    def distort(use: Use, age: float, rank: int) -> None:
        use.cpu, use.iowait, use.pinned_to = use.cpu * scale, use.iowait * scale, cpus

    return Plan(distort, {"cpus_allowed": cpus})


def threads_blocked(job: Submission, rng: Random) -> Plan:
    """A file server stops answering, and the job's other threads wait for the one that writes."""
    onset = _busy_start(rng)

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset:
            _sleep(use, 0.0)
            use.stuck_threads = 1

    return Plan(distort, {"threads_blocked": 1}, onset, end_state="cancelled")


def node_lagging(job: Submission, rng: Random) -> Plan:
    """One node's ranks never start, die, or crawl, while the others spin in their waits."""
    onset, slow_rank = rng.choice((0.0, _busy_start(rng))), rng.randrange(job.nodes)
    pace = rng.choice((rng.uniform(0, 0.02), rng.uniform(0.1, 0.5)))

    def distort(use: Use, age: float, rank: int) -> None:
        if rank == slow_rank and age >= onset:
            use.cpu *= pace

    return Plan(distort, {"share_of_peers": pace}, onset, rank=slow_rank, also=["job_node_odd"])


def node_odd(job: Submission, rng: Random) -> Plan:
    """One node has a bad link to its file system, and spends part of its time waiting."""
    onset, odd_rank, waiting = _busy_start(rng), rng.randrange(job.nodes), rng.uniform(0.22, 0.35)

    def distort(use: Use, age: float, rank: int) -> None:
        if rank == odd_rank and age >= onset:
            use.iowait += use.cpu * waiting
            use.cpu *= 1 - waiting
            use.gpu_util *= 1 - waiting

    return Plan(distort, {"share_waiting": waiting}, onset, rank=odd_rank)


def cpus_unused(job: Submission, rng: Random) -> Plan:
    """A few threads on many cores, or a script that is serial between short parallel stages."""
    share, cycle = rng.uniform(0.15, 0.28), rng.choice((0.0, rng.uniform(3, 20) * MINUTE))
    one = 1 / job.cpus_per_node

    def distort(use: Use, age: float, rank: int) -> None:
        is_parallel = cycle and age % cycle / cycle < (share - one) / (1 - one)
        use.cpu *= (1 if is_parallel else one) if cycle else share

    return Plan(distort, {"efficiency": share}, length=rng.uniform(2, 3) * HOUR)


def serial(job: Submission, rng: Random) -> Plan:
    """One thread, perhaps with a helper, on many cores."""
    cpus = rng.choice((1.0, rng.uniform(0.9, 1.2)))
    scale = cpus / job.cpus_per_node / job.behaviour.cpu

    def distort(use: Use, age: float, rank: int) -> None:
        use.cpu *= scale
        use.iowait *= scale

    return Plan(distort, {"cpus_used": cpus})


def oversubscribed(job: Submission, rng: Random) -> Plan:
    """More workers than cores, as when every rank starts its own thread pool."""
    threads = rng.choice((1.5, 2.0, 2.0, 3.0, 4.0, 8.0))
    job.behaviour.cpu = 1.0

    def distort(use: Use, age: float, rank: int) -> None:
        use.threads_per_cpu = threads

    return Plan(distort, {"threads_per_cpu": threads})


def memory_near_limit(job: Submission, rng: Random) -> Plan:
    """A later stage of the job only just fits."""
    onset, share = _busy_start(rng), rng.uniform(0.92, 0.995)

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset:
            use.mem = share

    also = ["job_memory_growing", "node_memory_exhausted"]
    return Plan(distort, {"share_of_limit": share}, onset, also=also)


def memory_growing(job: Submission, rng: Random) -> Plan:
    """A leak, steady or a step with each iteration, that ends in the OOM kill."""
    onset, length = rng.uniform(3, 30) * MINUTE, rng.choice((rng.uniform(0.25, 0.7), rng.uniform(0.7, 3))) * HOUR
    step_s = rng.choice((1.0, min(rng.uniform(30, 240), length / 10)))
    base = job.behaviour.mem = rng.uniform(0.15, 0.6)
    job.behaviour.climb_s = rng.uniform(20, 90)

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset:
            use.mem = min(base + (1 - base) * ((age - onset) // step_s * step_s) / length, 1.0)

    also = ["job_memory_near_limit", "job_oom_killed", "job_memory_over_requested", "node_memory_exhausted"]
    details = {"share_of_limit_per_hour": (1 - base) * HOUR / length}
    return Plan(distort, details, onset, length, oom_kill_at=onset + length, end_state="out_of_memory", also=also)


def oom_killed(job: Submission, rng: Random) -> Plan:
    """One allocation too large, too sudden for a sample to see. The job dies of it, or its script carries on."""
    onset, survives = rng.uniform(2, 30) * MINUTE, rng.random() < 0.5
    length = rng.uniform(2, 20) * MINUTE if survives else 0.0

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset and rank == 0:
            use.mem *= 0.9

    details = {"job_survives": float(survives)}
    return Plan(distort, details, onset, length, rank=0, oom_kill_at=onset, end_state="out_of_memory")


def memory_over_requested(job: Submission, rng: Random) -> Plan:
    """A request copied from a larger job."""
    share = rng.triangular(0.005, 0.3, 0.05)
    scale = share / job.behaviour.mem

    def distort(use: Use, age: float, rank: int) -> None:
        use.mem *= scale

    return Plan(distort, {"share_of_limit": share})


def gpu_idle(job: Submission, rng: Random) -> Plan:
    """Code that fell back to the CPU, that uses only one of the GPUs on each node, or that starves them of data."""
    unused = rng.choice((job.gpus_per_node, max(job.gpus_per_node - 1, 1), 0))
    if not unused:
        job.behaviour.gpu_util, job.behaviour.gpu_power = rng.uniform(0.03, 0.12), 0.2

    def distort(use: Use, age: float, rank: int) -> None:
        use.idle_gpus = unused

    return Plan(distort, {"idle_gpus_per_node": unused})


def gpu_hung(job: Submission, rng: Random) -> Plan:
    """A collective that never completes: its kernel spins on every GPU, and the host threads spin on it."""
    onset, power = _busy_start(rng), rng.uniform(0.19, 0.35)

    def distort(use: Use, age: float, rank: int) -> None:
        if age >= onset:
            _sleep(use, job.behaviour.cpu)
            use.gpu_spinning, use.gpu_power = True, power

    return Plan(distort, {"share_of_power_limit": power}, onset, end_state="cancelled")


class JobFault(NamedTuple):
    plan: Callable[[Submission, Random], Plan]
    suits: Callable[[Job], bool] = lambda job: True
    in_arrays: bool = False


JOB_FAULTS = {
    "job_idle": JobFault(idle, lambda job: not job.gpus, in_arrays=True),
    "job_stalled": JobFault(stalled, lambda job: not job.gpus),
    "job_threads_pinned": JobFault(threads_pinned, lambda job: (job.cpus or 0) >= 8 and not job.gpus),
    "job_threads_blocked": JobFault(threads_blocked, lambda job: not job.gpus),
    "job_node_lagging": JobFault(node_lagging, lambda job: (job.nodes or 0) > 1 and not job.gpus),
    "job_node_odd": JobFault(node_odd, lambda job: (job.nodes or 0) >= 4),
    "job_cpus_unused": JobFault(cpus_unused, lambda job: (job.cpus or 0) >= 16 and not job.gpus),
    "job_serial": JobFault(
        serial, lambda job: job.nodes == 1 and (job.cpus or 0) >= 8 and not job.gpus, in_arrays=True
    ),
    "job_oversubscribed": JobFault(oversubscribed, lambda job: (job.cpus or 0) >= 4),
    "job_memory_near_limit": JobFault(memory_near_limit),
    "job_memory_growing": JobFault(memory_growing),
    "job_oom_killed": JobFault(oom_killed),
    "job_memory_over_requested": JobFault(memory_over_requested, lambda job: (job.cpus or 0) >= 8, in_arrays=True),
    "job_gpu_idle": JobFault(gpu_idle, lambda job: bool(job.gpus)),
    "job_gpu_hung": JobFault(gpu_hung, lambda job: (job.gpus or 0) > 1),
}
