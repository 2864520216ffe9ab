"""What a poller would read from the simulated scheduler."""

from random import Random

from msgspec.structs import replace

from nodetide_agent.simulator.batch_system import CYCLE_S, BatchSystem
from nodetide_agent.simulator.machines import CPUS, MEM_PER_CPU, SimNode
from nodetide_agent.simulator.timeline import HOUR, to_ms
from nodetide_agent.simulator.workload import ACCOUNTS, TIME_LIMIT
from nodetide_schemas.scheduler import FairShare, Job, Node, Queue, Snapshot, SourceStatus

SCHEDULER = "slurm"
_SOURCES = ("nodes", "queues", "jobs", "statistics", "shares", "accounting")


def take_snapshot(batch: BatchSystem, now: float, interval: float, rng: Random) -> Snapshot:
    running = [replace(job.record, time_used=int(now) - job.start) for job in batch.running.values()]
    pending = [submission.record for queue in batch.pending.values() for submission in queue]
    return Snapshot(
        scheduler=SCHEDULER,
        scheduler_version="simulated",
        ts=to_ms(now),
        interval=interval,
        sources={source: SourceStatus(read_at=to_ms(now)) for source in _SOURCES},
        nodes=[_describe_node(node) for node in batch.nodes],
        queues=[
            Queue(
                name=name,
                available=True,
                default=not index,
                cpus=CPUS * len(nodes),
                time_limit=TIME_LIMIT,
                default_time_limit=HOUR,
            )
            for index, (name, nodes) in enumerate(batch.queues.items())
        ],
        jobs=[*running, *pending, *batch.just_ended],
        shares=_fair_shares(running),
        statistics=_statistics(len(pending), batch.backfilled, rng),
    )


def _describe_node(node: SimNode) -> Node:
    cpus = gpus = 0
    for part in node.parts:
        if not part.leftover:
            cpus += part.cpus
            gpus += len(part.gpus)
    state = native_state = "allocated" if cpus == CPUS else "mixed" if cpus else "idle"
    if node.flag == "drain":
        native_state = "draining" if cpus else "drained"
    elif node.flag:
        native_state += "~"
    return Node(
        name=node.name,
        available=node.flag != "drain",
        state=state,
        flags=[node.flag] if node.flag else [],
        native_state=native_state,
        reason="firmware update" if node.flag == "drain" else None,
        queues=[node.queue],
        cpus=CPUS,
        cpus_alloc=cpus,
        sockets=2,
        mem=CPUS * MEM_PER_CPU,
        mem_alloc=cpus * MEM_PER_CPU,
        mem_free=node.mem_free,
        load=round(node.load[1], 2) if node.load else None,
        gpus=len(node.gpus),
        gpus_alloc=gpus,
        os="Linux",
        arch="x86_64",
    )


def _fair_shares(running: list[Job]) -> list[FairShare]:
    """Slurm's classic factor, with equal shares and present use standing for past use."""
    cpus: dict[str | None, int] = dict.fromkeys(ACCOUNTS, 0)
    for job in running:
        cpus[job.account] += job.cpus or 0
    fair_cpus = max(sum(cpus.values()), 1) / len(ACCOUNTS)
    shares = [FairShare(account=name, depth=1, factor=round(2 ** (-cpus[name] / fair_cpus), 6)) for name in ACCOUNTS]
    return [FairShare(account="root", depth=0), *shares]


def _statistics(pending: int, backfilled: int, rng: Random) -> dict[str, float]:
    cycle_s, backfill_s = 0.001 + pending * 2e-5, 0.05 + pending * 1e-3
    return {
        "threads": float(rng.randint(2, 9)),
        "agent_queue_size": float(rng.choice((0, 0, 0, 1, 4))),
        "dbd_queue_size": float(rng.choice((0, 0, 0, 2))),
        "last_cycle_s": round(cycle_s * rng.lognormvariate(0, 0.4), 6),
        "mean_cycle_s": round(cycle_s, 6),
        "cycles_per_minute": 60 / CYCLE_S,
        "backfill_last_cycle_s": round(backfill_s * rng.lognormvariate(0, 0.4), 6),
        "backfill_mean_cycle_s": round(backfill_s, 6),
        "backfill_depth_mean": float(min(pending, 500)),
        "backfilled_since_start": float(backfilled),
        "backfilled_since_reset": float(backfilled),
        "backfilled_heterogeneous": 0.0,
    }
