"""The lines above `top`'s table: the cluster's totals, and how far to trust them."""

import time
from collections.abc import Callable

from rich.text import Text

from nodetide_consumers.terminal.cells import bar, plain
from nodetide_consumers.wording import amount, counted, duration, size
from nodetide_schemas.state import ClusterSummary

_BEHIND_S = 30


def summary_lines(cluster: ClusterSummary) -> list[Text]:
    capacity, jobs = cluster.capacity, cluster.jobs
    counts = [f"{capacity.nodes_up:,}/{capacity.nodes:,} nodes up", f"{jobs.jobs_running:,} running"]
    if jobs.jobs_pending is not None:
        counts.append(f"{jobs.jobs_pending:,} pending")
    counts.append(counted(sum(cluster.findings.values()), "finding"))
    if cluster.findings_silenced:
        counts.append(f"{cluster.findings_silenced:,} silenced")
    clock = time.strftime("%H:%M:%S", time.localtime(cluster.now / 1000))
    resources = [
        ("CPU", amount, capacity.cpus_used, capacity.cpus_alloc, capacity.cpus),
        ("Mem", size, capacity.mem_used, capacity.mem_alloc, capacity.mem_total),
        ("GPU", amount, capacity.gpus_used, capacity.gpus_alloc, capacity.gpus),
    ]
    lines = [Text.assemble(plain(cluster.cluster, "bold"), " ", (clock, "dim"), "  ", ", ".join(counts))]
    lines += [_resource(name, write, used, held, total) for name, write, used, held, total in resources if total]
    if apart := cluster.unlisted:
        use = (
            "" if apart.cpus_used is None else f", {amount(apart.cpus_used)} of {counted(apart.cpus or 0, 'CPU')} busy"
        )
        lines.append(Text(f"Not counted above: {counted(apart.nodes, 'unlisted node')}{use}", "dim"))
    if warning := staleness(cluster):
        lines.append(plain(warning, "bold yellow"))
    return lines


def _resource(name: str, write: Callable[[float], str], used: float | None, held: float | None, total: float) -> Text:
    words = ["use unknown" if used is None else f"{write(used)} used"]
    if held is not None:
        words.append(f"{write(held)} allocated")
    return Text.assemble(
        f"{name} ", bar((used or 0) / total, (held or 0) / total), f" {', '.join(words)}, of {write(total)}"
    )


def staleness(cluster: ClusterSummary) -> str | None:
    scheduler = cluster.scheduler
    if not cluster.connected:
        return "Stale: the server cannot reach Kafka or its topics, so nothing new is arriving."
    if not cluster.ready:
        return "Starting: the server is still reading, so totals may be low."
    if cluster.lag > _BEHIND_S:
        return f"Stale: the server is {duration(cluster.lag)} behind the stream."
    if not cluster.capacity.nodes_up:
        nodes = "None of the scheduler's nodes" if cluster.unlisted else "No node"
        return f"{nodes} is reporting. Run `nodetide doctor` on a node to learn why."
    if scheduler and not scheduler.up:
        return f"Stale: the last poll of {scheduler.name} was {duration(scheduler.age)} ago."
    if scheduler and (jobs := scheduler.sources.get("jobs")) and jobs.error:
        return f"Stale: the jobs of {scheduler.name} cannot be read: {jobs.error}"
    return None
