"""The 68 metrics of prometheus-slurm-exporter, with its names, labels, units and omitted zeros."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from weakref import WeakKeyDictionary

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.prometheus_text import Column, MetricFamily, label, render, series
from nodetide_schemas.scheduler import Job, Node

_MIB = 2**20
_CPU_STATES = ("alloc", "idle", "other", "total")
_NODE_GAUGES = ("alloc", "comp", "down", "drain", "err", "fail", "idle", "maint", "mix", "resv")
# The start of sinfo's state: its gauge. The original drops those after the first line; any not here counts as down.
_NODE_PREFIXES = {
    **{name: name for name in _NODE_GAUGES},
    "res": "resv",
    "planned": "idle",
    "blocked": "resv",
    "inval": "drain",
}
# Not responding, powered down, powering down.
_UNUSABLE_SUFFIXES = ("*", "~", "%")
_QUEUE_GAUGES = (
    *("pending", "running", "suspended", "cancelled", "completing", "completed", "configuring", "failed", "timeout"),
    *("preempted", "node_fail"),
)
_NEAREST_QUEUE_GAUGE = {
    "out_of_memory": "failed",
    "boot_fail": "node_fail",
    "deadline": "timeout",
    "requeued": "pending",
}
_OWNER_GAUGES = (
    *("jobs_pending", "jobs_running", "jobs_suspended"),
    *("cpus_pending", "cpus_running", "gpus_pending", "gpus_running"),
)
# Name: (statistic, factor, help)
_SCHEDULER_GAUGES = {
    "threads": ("threads", 1, "Server threads."),
    "queue_size": ("agent_queue_size", 1, "Outgoing RPCs that are waiting."),
    "dbd_queue_size": ("dbd_queue_size", 1, "Messages waiting for slurmdbd."),
    "last_cycle": ("last_cycle_s", 1e6, "The last main cycle, in microseconds."),
    "mean_cycle": ("mean_cycle_s", 1e6, "The mean main cycle, in microseconds."),
    "cycle_per_minute": ("cycles_per_minute", 1, "Main cycles a minute."),
    "backfill_last_cycle": ("backfill_last_cycle_s", 1e6, "The last backfill cycle, in microseconds."),
    "backfill_mean_cycle": ("backfill_mean_cycle_s", 1e6, "The mean backfill cycle, in microseconds."),
    "backfill_depth_mean": ("backfill_depth_mean", 1, "Jobs examined in the mean backfill cycle."),
    "backfilled_jobs_since_start_total": ("backfilled_since_start", 1, "Jobs backfilled since slurmctld started."),
    "backfilled_jobs_since_cycle_total": ("backfilled_since_reset", 1, "Jobs backfilled since statistics were reset."),
    "backfilled_heterogeneous_total": ("backfilled_heterogeneous", 1, "Heterogeneous job components backfilled."),
}

_rendered: WeakKeyDictionary[Schedule, dict[bool, bytes]] = WeakKeyDictionary()


def slurm_text(schedule: Schedule, gpus: bool = True) -> bytes:
    """Render once for each snapshot, however many scrape."""
    texts = _rendered.setdefault(schedule, {})
    if gpus not in texts:
        texts[gpus] = render(slurm_families(schedule, gpus))
    return texts[gpus]


def slurm_families(schedule: Schedule, gpus: bool = True) -> Iterator[MetricFamily]:
    """A source that has never been read gives no series, so a failure never looks like an empty cluster."""
    snapshot, nodes = schedule.snapshot, schedule.nodes.values()
    if schedule.knows("nodes"):
        yield from _node_families(nodes)
        yield from _partition_families(nodes)
    if schedule.knows("jobs"):
        yield from _queue_families(snapshot.jobs)
        yield from _owner_families(snapshot.jobs)
    if gpus and schedule.knows("nodes") and schedule.knows("jobs"):
        yield from _gpu_families(nodes, snapshot.jobs)
    if schedule.knows("statistics"):
        for name, (statistic, factor, help_text) in _SCHEDULER_GAUGES.items():
            # sdiag prints no mean until there has been a cycle, and the original then gives 0.
            yield _single(
                f"slurm_scheduler_{name}", help_text, round(snapshot.statistics.get(statistic, 0) * factor, 3)
            )
    shares = {label("account", share.account): share.factor or 0 for share in snapshot.shares if (share.depth or 0) < 2}
    yield _gauge("slurm_account_fairshare", "The account's fair-share factor.", series(shares.items()))


def _gauge(name: str, help_text: str, column: Column) -> MetricFamily:
    return MetricFamily(name, "gauge", help_text, [column])


def _single(name: str, help_text: str, value: float) -> MetricFamily:
    return _gauge(name, help_text, Column([""], [value]))


def _without_zeros(name: str, help_text: str, label_name: str, counts: Mapping[str, int]) -> MetricFamily:
    return _gauge(name, help_text, series((label(label_name, key), count) for key, count in counts.items() if count))


def _cpu_states(node: Node) -> tuple[int, int, int, int]:
    """Return allocated, idle, other and total, as sinfo's %C does."""
    total, allocated = node.cpus or 0, node.cpus_alloc or 0
    free = max(0, total - allocated)
    unusable = "drain" in node.flags or node.state in ("down", "future")
    return (allocated, 0, free, total) if unusable else (allocated, free, 0, total)


def _status(node: Node) -> str:
    return (node.native_state or node.state or "unknown").lower()


def _node_gauge(node: Node) -> str:
    status = _status(node)
    gauge = next((gauge for prefix, gauge in _NODE_PREFIXES.items() if status.startswith(prefix)), "down")
    return "down" if gauge == "idle" and status.endswith(_UNUSABLE_SUFFIXES) else gauge


def _node_families(nodes: Collection[Node]) -> Iterator[MetricFamily]:
    labels = [f"{label('node', node.name)},{label('status', _status(node))}" for node in nodes]
    cpus = [_cpu_states(node) for node in nodes]
    for index, state in enumerate(_CPU_STATES):
        values = [counts[index] for counts in cpus]
        yield _single(f"slurm_cpus_{state}", f"CPUs: {state}.", sum(values))
        yield _gauge(f"slurm_node_cpu_{state}", f"The node's CPUs: {state}.", Column(labels, values))
    allocated = [(node.mem_alloc or 0) // _MIB for node in nodes]
    yield _gauge("slurm_node_mem_alloc", "The node's allocated memory, in MiB.", Column(labels, allocated))
    configured = [(node.mem or 0) // _MIB for node in nodes]
    yield _gauge("slurm_node_mem_total", "The node's configured memory, in MiB.", Column(labels, configured))
    counts = Counter(map(_node_gauge, nodes))
    for gauge in _NODE_GAUGES:
        yield _single(f"slurm_nodes_{gauge}", f"Nodes: {gauge}.", counts[gauge])


def _partition_families(nodes: Collection[Node]) -> Iterator[MetricFamily]:
    cpus = [(node.queues, _cpu_states(node)) for node in nodes]
    for index, state in enumerate(("allocated", *_CPU_STATES[1:])):
        counts: Counter[str] = Counter()
        for partitions, their_cpus in cpus:
            for partition in partitions:
                counts[partition] += their_cpus[index]
        yield _without_zeros(f"slurm_partition_cpus_{state}", f"The partition's CPUs: {state}.", "partition", counts)


def _queue_families(jobs: Collection[Job]) -> Iterator[MetricFamily]:
    counts: Counter[str] = Counter()
    by_partition: Counter[str] = Counter()
    for job in jobs:
        counts[_NEAREST_QUEUE_GAUGE.get(job.state, job.state)] += job.count
        if job.state == "pending":
            counts["pending_dependency"] += job.count if job.reason == "Dependency" else 0
            for partition in job.queues:
                by_partition[partition] += job.count
    for gauge in (*_QUEUE_GAUGES, "pending_dependency"):
        yield _single(f"slurm_queue_{gauge}", f"Jobs: {gauge}.", counts[gauge])
    yield _without_zeros("slurm_partition_jobs_pending", "The partition's pending jobs.", "partition", by_partition)


def _owner_families(jobs: Collection[Job]) -> Iterator[MetricFamily]:
    sums: dict[tuple[str | None, str | None, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for job in jobs:
        theirs = sums[job.user, job.account, job.state]
        theirs[0] += job.count
        theirs[1] += job.count * (job.cpus or 0)
        theirs[2] += job.count * (job.gpus or 0)
    for kind in ("user", "account"):
        gauges: dict[str, Counter[str]] = defaultdict(Counter)
        for (user, account, state), theirs in sums.items():
            # squeue's word for a job with no account.
            owner = (user if kind == "user" else account) or "(null)"
            for what, amount in zip(("jobs", "cpus", "gpus"), theirs, strict=True):
                gauges[f"{what}_{state}"][owner] += amount
        for gauge in _OWNER_GAUGES:
            what, _, state = gauge.partition("_")
            help_text = f"The {kind}'s {state} jobs." if what == "jobs" else f"The {what} of the {kind}'s {state} jobs."
            yield _without_zeros(f"slurm_{kind}_{gauge}", help_text, kind, gauges[gauge])


def _gpu_families(nodes: Collection[Node], jobs: Collection[Job]) -> Iterator[MetricFamily]:
    total = sum(node.gpus or 0 for node in nodes)
    allocated = sum(job.gpus or 0 for job in jobs if job.state == "running")
    yield _single("slurm_gpus_alloc", "GPUs in running jobs.", allocated)
    yield _single("slurm_gpus_idle", "GPUs in no running job.", max(0, total - allocated))
    yield _single("slurm_gpus_total", "GPUs configured.", total)
    yield _single(
        "slurm_gpus_utilization", "The share of GPUs in running jobs.", allocated / total if total else math.nan
    )
