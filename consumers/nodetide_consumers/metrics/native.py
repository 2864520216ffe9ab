"""All of nodetide's own metrics about a cluster."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.metrics.jobs import group_families, job_families
from nodetide_consumers.metrics.nodes import node_families
from nodetide_consumers.metrics.scheduler import scheduler_families
from nodetide_consumers.metrics.text import Family, Field, family, field_families, label, series
from nodetide_schemas.findings import Finding

_CAPACITY = (
    Field("nodes", "nodes", "Nodes known to an agent or the scheduler."),
    Field("nodes_up", "nodes_up", "Nodes with a current sample."),
    Field("nodes_available", "nodes_available", "Nodes that the scheduler can give new jobs."),
    Field("cpus", "cpus", "The CPUs of all nodes."),
    Field("memory_total_bytes", "mem_total", "The memory of all nodes."),
    Field("gpus", "gpus", "The GPUs of all nodes."),
)


def native_families(view: ClusterView, findings: Iterable[Finding], name: str, job_limit: int) -> Iterator[Family]:
    cluster = label("cluster", name)
    yield from field_families("nodetide_cluster_", _CAPACITY, [cluster], [view.capacity])
    yield from group_families(view, cluster)
    yield from node_families(view, cluster)
    yield from job_families(view, cluster, job_limit)
    if view.schedule is not None:
        yield from scheduler_families(view.schedule, view.now, cluster)
    counts = Counter(f"{cluster},{label('rule', f.rule)},{label('severity', f.severity)}" for f in findings)
    yield family("nodetide_findings_open", "Open findings, by rule and severity.", series(counts.items()))
