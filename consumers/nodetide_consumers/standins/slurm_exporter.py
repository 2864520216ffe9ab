"""The 68 metrics of prometheus-slurm-exporter, with its names, labels, units and omitted zeros."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from weakref import WeakKeyDictionary

from nodetide_consumers.live.lots import Lot
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.prometheus_text import Column, MetricFamily, label, render, series
from nodetide_schemas.scheduler import Node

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


def slurm_families(
    schedule: Schedule, gpus: bool = True, shows: Callable[[str], bool] | None = None
) -> Iterator[MetricFamily]:
    """A source that has never been read gives no series, so a failure never looks like an empty cluster.

    With `shows`, only the nodes that it accepts get series of their own.
    """
    snapshot, nodes = schedule.snapshot, schedule.nodes.values()
    if schedule.knows("nodes"):
        yield from _each_node_families([node for node in nodes if shows(node.name)] if shows else nodes)
        yield from _all_nodes_families(nodes)
    if schedule.knows("jobs"):
        yield from _queue_families(schedule.lots)
        yield from _owner_families(schedule.lots)
    if gpus and schedule.knows("nodes") and schedule.knows("jobs"):
        yield from _gpu_families(nodes, schedule.lots)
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


def _node_gauge(status: str) -> str:
    gauge = next((gauge for prefix, gauge in _NODE_PREFIXES.items() if status.startswith(prefix)), "down")
    return "down" if gauge == "idle" and status.endswith(_UNUSABLE_SUFFIXES) else gauge


def _each_node_families(nodes: Collection[Node]) -> Iterator[MetricFamily]:
    labels = [f"{label('node', node.name)},{label('status', _status(node))}" for node in nodes]
    for state, values in zip(_CPU_STATES, zip(*map(_cpu_states, nodes), strict=True), strict=False):
        yield _gauge(f"slurm_node_cpu_{state}", f"The node's CPUs: {state}.", Column(labels, values))
    allocated = [(node.mem_alloc or 0) // _MIB for node in nodes]
    yield _gauge("slurm_node_mem_alloc", "The node's allocated memory, in MiB.", Column(labels, allocated))
    configured = [(node.mem or 0) // _MIB for node in nodes]
    yield _gauge("slurm_node_mem_total", "The node's configured memory, in MiB.", Column(labels, configured))


def _all_nodes_families(nodes: Collection[Node]) -> Iterator[MetricFamily]:
    alike = Counter((tuple(node.queues), _cpu_states(node), _status(node)) for node in nodes)
    for index, state in enumerate(_CPU_STATES):
        total = 0
        by_partition: Counter[str] = Counter()
        for (partitions, cpus, _), count in alike.items():
            total += count * cpus[index]
            for partition in partitions:
                by_partition[partition] += count * cpus[index]
        yield _single(f"slurm_cpus_{state}", f"CPUs: {state}.", total)
        word = "allocated" if index == 0 else state
        yield _without_zeros(
            f"slurm_partition_cpus_{word}", f"The partition's CPUs: {word}.", "partition", by_partition
        )
    gauges: Counter[str] = Counter()
    for (_, _, status), count in alike.items():
        gauges[_node_gauge(status)] += count
    for gauge in _NODE_GAUGES:
        yield _single(f"slurm_nodes_{gauge}", f"Nodes: {gauge}.", gauges[gauge])


def _queue_families(lots: Collection[Lot]) -> Iterator[MetricFamily]:
    counts: Counter[str] = Counter()
    by_partition: Counter[str] = Counter()
    for lot in lots:
        counts[_NEAREST_QUEUE_GAUGE.get(lot.state, lot.state)] += lot.jobs
        if lot.state == "pending":
            counts["pending_dependency"] += lot.jobs if lot.reason == "Dependency" else 0
            for partition in lot.queues:
                by_partition[partition] += lot.jobs
    for gauge in (*_QUEUE_GAUGES, "pending_dependency"):
        yield _single(f"slurm_queue_{gauge}", f"Jobs: {gauge}.", counts[gauge])
    yield _without_zeros("slurm_partition_jobs_pending", "The partition's pending jobs.", "partition", by_partition)


def _owner_families(lots: Collection[Lot]) -> Iterator[MetricFamily]:
    for gauge in _OWNER_GAUGES:
        what, _, state = gauge.partition("_")
        in_state = [lot for lot in lots if lot.state == state]
        for kind in ("user", "account"):
            amounts: dict[str, int] = defaultdict(int)
            for owner, amount in map(attrgetter(kind, what), in_state):
                amounts[owner or "(null)"] += amount  # squeue's word for a job with no account
            help_text = f"The {kind}'s {state} jobs." if what == "jobs" else f"The {what} of the {kind}'s {state} jobs."
            yield _without_zeros(f"slurm_{kind}_{gauge}", help_text, kind, amounts)


def _gpu_families(nodes: Collection[Node], lots: Collection[Lot]) -> Iterator[MetricFamily]:
    total = sum(node.gpus or 0 for node in nodes)
    allocated = sum(lot.gpus for lot in lots if lot.state == "running")
    yield _single("slurm_gpus_alloc", "GPUs in running jobs.", allocated)
    yield _single("slurm_gpus_idle", "GPUs in no running job.", max(0, total - allocated))
    yield _single("slurm_gpus_total", "GPUs configured.", total)
    yield _single(
        "slurm_gpus_utilization", "The share of GPUs in running jobs.", allocated / total if total else math.nan
    )
