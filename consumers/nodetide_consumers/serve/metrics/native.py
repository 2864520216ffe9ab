"""All of nodetide's own metrics about a cluster."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.prometheus_text import Field, MetricFamily, family, field_families, label, series
from nodetide_consumers.serve.metrics.jobs import group_families, job_families, unlisted_families
from nodetide_consumers.serve.metrics.nodes import node_families
from nodetide_consumers.serve.metrics.scheduler import scheduler_families
from nodetide_schemas.findings import Finding

_CAPACITY = (
    Field("nodes", "nodes", "The scheduler's nodes, or with no scheduler those that have an agent."),
    Field("nodes_up", "nodes_up", "Those of them that have a current sample."),
    Field("nodes_available", "nodes_available", "Nodes that the scheduler can give new jobs."),
    Field("cpus", "cpus", "Their CPUs."),
    Field("memory_total_bytes", "mem_total", "Their memory."),
    Field("gpus", "gpus", "Their GPUs."),
)


def native_families(
    view: ClusterView,
    findings: Iterable[Finding],
    name: str,
    job_limit: int,
    shows: Callable[[str], bool] | None = None,
) -> Iterator[MetricFamily]:
    """With `shows`, only the nodes that it accepts get series of their own."""
    cluster = label("cluster", name)
    yield from field_families("nodetide_cluster_", _CAPACITY, [cluster], [view.capacity])
    yield from group_families(view, cluster)
    yield from unlisted_families(view, cluster)
    yield from node_families(view, cluster, shows)
    yield from job_families(view, cluster, job_limit)
    if view.schedule is not None:
        yield from scheduler_families(view.schedule, view.now, cluster)
    counts: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for finding in findings:
        labels = f"{cluster},{label('rule', finding.rule)},{label('severity', finding.severity)}"
        counts[finding.silenced is not None][labels] += 1
    yield family("nodetide_findings_open", "Open findings that are not silenced.", series(counts[False].items()))
    yield family("nodetide_findings_silenced", "Open findings that are silenced.", series(counts[True].items()))
