"""The whole cluster: what is allocated, what is used, and by whom."""

from deploy.grafana.parts import CLUSTER_VARIABLES, Json, dashboard, link, once, plot, promql, rate, stat

_TO_USER = link("user", "var-user=${__field.labels.user}&${__url_time_range}")


def _use(title: str, unit: str, total: str, allocated: str, used: str) -> Json:
    metrics = {"total": total, "allocated": allocated, "used by jobs": used}
    return plot(title, unit, *(promql(once(f"cluster_{metric}"), name) for name, metric in metrics.items()))


def _top_users(title: str, expression: str) -> Json:
    return plot(title, "short", promql(f"topk(10, {expression})", "{{user}}"), links=_TO_USER)


def _traffic(metric: str, way: str) -> Json:
    return promql(f"sum by (device) (max by (node, device) ({rate(metric)}))", "{{device}} " + way)


_USED = once("user_cpus_used", "user")
# From the ratio, which leaves out jobs that only some of their nodes report.
_IDLE = f"{once('user_cpus_allocated', 'user')} * (1 - {once('user_cpu_efficiency_ratio', 'user')})"

DASHBOARD = dashboard(
    "cluster",
    CLUSTER_VARIABLES,
    [
        stat("Nodes reporting", once("cluster_nodes_up")),
        stat("Nodes available", once("cluster_nodes_available")),
        stat("Jobs running", once("cluster_jobs_running")),
        stat("Jobs pending", once("cluster_jobs_pending")),
        stat("CPU efficiency", once("cluster_cpu_efficiency_ratio"), "percentunit"),
        stat("GPU efficiency", once("cluster_gpu_efficiency_ratio"), "percentunit"),
    ],
    [
        _use("CPUs", "short", "cpus", "cpus_allocated", "cpus_used"),
        _use("Memory", "bytes", "memory_total_bytes", "memory_allocated_bytes", "memory_bytes"),
        _use("GPUs", "short", "gpus", "gpus_allocated", "gpus_used"),
    ],
    [
        _top_users("Users who use most CPUs", _USED),
        _top_users("Users who leave most CPUs idle", _IDLE),
        plot(
            "Open findings", "short", promql(f"sum by (rule) ({once('findings_open', 'rule, severity')})", "{{rule}}")
        ),
    ],
    [
        plot("Nodes by state", "short", promql(once("scheduler_nodes", "state"), "{{state}}")),
        plot("CPUs allocated by queue", "short", promql(once("queue_cpus_allocated", "queue"), "{{queue}}")),
        plot("Why jobs wait", "short", promql(once("cluster_jobs_pending_by_reason", "reason"), "{{reason}}")),
    ],
    [
        plot("Traffic", "Bps", _traffic("node_read_bytes_total", "in"), _traffic("node_written_bytes_total", "out")),
        plot(
            "Power",
            "watt",
            promql(f"sum({once('node_power_watts', 'node')})", "CPUs and memory"),
            promql(f"sum({once('gpu_power_watts', 'node, uuid')})", "GPUs"),
        ),
        plot(
            "Nodes with least memory available",
            "bytes",
            promql(f"bottomk(10, {once('node_memory_available_bytes', 'node')})", "{{node}}"),
        ),
    ],
)
