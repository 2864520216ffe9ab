"""One user: allocation against use, and their jobs."""

from deploy.grafana.parts import (
    CLUSTER_VARIABLES,
    POSTGRES,
    PROMETHEUS,
    Json,
    dashboard,
    once,
    plot,
    promql,
    query_variable,
    source_variable,
    stat,
)
from deploy.grafana.runs import runs_table


def _theirs(metric: str, by: str = "") -> str:
    return once(f"user_{metric}", by, 'user="$user"')


def _plot(title: str, unit: str, **metrics: str) -> Json:
    return plot(title, unit, *(promql(_theirs(metric), name) for name, metric in metrics.items()))


DASHBOARD = dashboard(
    "user",
    [
        *CLUSTER_VARIABLES,
        source_variable(POSTGRES),
        query_variable("user", PROMETHEUS, 'label_values(nodetide_user_jobs_running{cluster="$cluster"}, user)'),
    ],
    [
        stat("Jobs running", _theirs("jobs_running")),
        stat("Jobs pending", _theirs("jobs_pending")),
        stat("CPUs allocated", _theirs("cpus_allocated")),
        stat("CPU efficiency", _theirs("cpu_efficiency_ratio"), "percentunit"),
        stat("Memory efficiency", _theirs("memory_efficiency_ratio"), "percentunit"),
        stat("GPU efficiency", _theirs("gpu_efficiency_ratio"), "percentunit"),
    ],
    [
        _plot("CPUs", "short", allocated="cpus_allocated", used="cpus_used"),
        _plot("Memory", "bytes", allocated="memory_allocated_bytes", used="memory_bytes", cache="memory_cache_bytes"),
        _plot("GPUs", "short", allocated="gpus_allocated", used="gpus_used"),
    ],
    [
        _plot("Jobs", "short", running="jobs_running", pending="jobs_pending"),
        plot("Why jobs wait", "short", promql(_theirs("jobs_pending_by_reason", "reason"), "{{reason}}")),
    ],
    [
        runs_table(
            "Jobs in this period, newest first",
            "user_name = ${user:sqlstring} AND started <= $__to AND (ended IS NULL OR ended >= $__from)",
            height=14,
        )
    ],
)
