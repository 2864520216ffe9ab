"""The metrics of jobs: summed by user, account, queue and cluster, and optionally one by one."""

import heapq
from collections.abc import Iterator
from itertools import accumulate

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.measures import MEASURES
from nodetide_consumers.prometheus_text import Column, Field, MetricFamily, family, field_families, label, series
from nodetide_schemas.state import WAIT_BOUNDS, GroupState, Waits

_USE = (
    Field("cpus_allocated", "cpus_alloc", "CPUs allocated."),
    Field("memory_allocated_bytes", "mem_alloc", "Memory allocated."),
    Field("gpus_allocated", "gpus_alloc", "GPUs allocated."),
    *(Field(each.metric.name, each.live, each.metric.help) for each in MEASURES if each.metric and each.live),
    Field("cpu_efficiency_ratio", "cpu_efficiency", "CPUs used over those allocated, of jobs that all nodes report."),
    Field("memory_efficiency_ratio", "mem_efficiency", "Memory in use or in swap over that allocated, likewise."),
    Field("gpu_efficiency_ratio", "gpu_efficiency", "GPUs used over those allocated, likewise."),
)
_GROUP = (
    Field("jobs_running", "jobs_running", "Running jobs."),
    Field("jobs_suspended", "jobs_suspended", "Suspended jobs."),
    Field("jobs_pending", "jobs_pending", "Pending jobs. Each task of an array is one."),
    Field("jobs_partial", "jobs_partial", "Running jobs that not all of their nodes report."),
    Field("cpus_pending", "cpus_pending", "CPUs that pending jobs ask for."),
    Field("gpus_pending", "gpus_pending", "GPUs that pending jobs ask for."),
    *_USE,
)
_QUEUE = (
    Field("available", "available", "1 if the queue accepts and starts jobs."),
    Field("nodes", "nodes", "The queue's nodes."),
    Field("cpus", "cpus", "The queue's CPUs."),
)
_JOB = (
    Field("nodes", "nodes", "Nodes that the job holds."),
    Field("nodes_reporting", "nodes_reporting", "Nodes whose current sample holds the job."),
    *_USE,
)
_UNLISTED = (
    Field("sessions", "sessions", "A user's sessions and pods outside the scheduler."),
    Field("cpus_used", "cpus_used", "Their CPU seconds a second."),
    Field("memory_bytes", "mem_used", "Their memory that cannot be reclaimed."),
    Field("gpus_used", "gpus_used", "The sum of their GPUs' utilisation."),
)


def group_families(view: ClusterView, cluster: str) -> Iterator[MetricFamily]:
    for kind, by_name in view.groups.items():
        prefix, groups = f"nodetide_{kind}_", list(by_name.values())
        labels = [cluster if kind == "cluster" else f"{cluster},{label(kind, name)}" for name in by_name]
        yield from field_families(prefix, _GROUP + (_QUEUE if kind == "queue" else ()), labels, groups)
        reasons = (
            (f"{their_labels},{label('reason', reason)}", count)
            for their_labels, group in zip(labels, groups, strict=True)
            for reason, count in group.pending_reasons.items()
        )
        yield family(f"{prefix}jobs_pending_by_reason", "Pending jobs, by the scheduler's reason.", series(reasons))
        yield _wait_family(f"{prefix}wait_seconds", labels, groups)


def unlisted_families(view: ClusterView, cluster: str) -> Iterator[MetricFamily]:
    uses = view.unlisted_use
    labels = [f"{cluster},{label('node', use.node)},{label('user', use.user or '')}" for use in uses]
    yield from field_families("nodetide_unlisted_", _UNLISTED, labels, uses)


def job_families(view: ClusterView, cluster: str, limit: int) -> Iterator[MetricFamily]:
    running = view.active_job_states.values() if limit else ()
    jobs = heapq.nlargest(limit, running, key=lambda job: (job.cpus_alloc or 0, job.id))
    labels = [f"{cluster},{label('job_id', job.id)},{label('user', job.user or '')}" for job in jobs]
    yield from field_families("nodetide_job_", _JOB, labels, jobs)
    described = (
        f"{their_labels},{label('name', job.name or '')},{label('account', job.account or '')},"
        + label("queue", ",".join(job.queues))
        for their_labels, job in zip(labels, jobs, strict=True)
    )
    yield family("nodetide_job_info", "The job's name, account and queue.", series((text, 1) for text in described))
    left_out = series([(cluster, len(running) - len(jobs) if limit else None)])
    yield family("nodetide_job_series_omitted", "Running jobs past the limit on jobs with series.", left_out)


def _wait_family(name: str, labels: list[str], groups: list[GroupState]) -> MetricFamily:
    histograms: dict[str, Waits] = {
        f"{their_labels},{label('state', state)}": waits
        for their_labels, group in zip(labels, groups, strict=True)
        for state, waits in (("pending", group.pending_waits), ("running", group.running_waits))
        if waits is not None
    }
    # The format wants the lines of each histogram together, so each is a few short columns.
    columns = []
    for their_labels, waits in histograms.items():
        buckets = [f'{their_labels},le="{bound}"' for bound in (*WAIT_BOUNDS, "+Inf")]
        columns += [
            Column(buckets, list(accumulate(waits.counts)), suffix="_bucket"),
            Column([their_labels], [waits.total_s], suffix="_sum"),
            Column([their_labels], [sum(waits.counts)], suffix="_count"),
        ]
    return MetricFamily(name, "histogram", "How long the jobs now pending or running have waited.", columns)
