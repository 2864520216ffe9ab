"""nodetide itself: is everything arriving, and how late?"""

from deploy.grafana.parts import CLUSTER_VARIABLES, dashboard, once, plot, promql, rate, selector, stat


def _of_agents(metric: str) -> str:
    return f"sum({once(f'agent_{metric}', 'node')})"


def _of_shares(metric: str) -> str:
    """Sinks and detectors split their work, so their counts do add up."""
    return f"sum({rate(metric)})"


DASHBOARD = dashboard(
    "pipeline",
    CLUSTER_VARIABLES,
    [
        stat("Nodes reporting", once("cluster_nodes_up")),
        stat("Nodes known", once("cluster_nodes")),
        stat("Server replicas ready", f"sum({selector('serve_ready')})"),
        stat("Kafka reachable", once("serve_connected"), "bool_yes_no"),
        stat("Poller current", once("scheduler_up"), "bool_yes_no"),
        stat("Database reachable", f"min({selector('sink_database_up')})", "bool_yes_no"),
    ],
    [
        plot(
            "Lag",
            "s",
            promql(once("serve_lag_seconds"), "serve"),
            promql(f"max({selector('detect_lag_seconds')})", "detect"),
            promql(f"max({selector('sink_lag_seconds')})", "sink"),
        ),
        plot(
            "Messages a second",
            "short",
            promql(f"max({rate('serve_messages_total')})", "read by serve"),
            promql(f"max({rate('detect_messages_total')})", "read by detect"),
            promql(_of_shares("sink_samples_total"), "samples stored"),
            promql(_of_shares("sink_duplicate_samples_total"), "repeats ignored"),
        ),
        plot(
            "Losses a second",
            "short",
            promql(f"sum(max by (node) ({rate('agent_dropped_samples_total')}))", "dropped by agents"),
            promql(_of_shares("sink_missing_samples_total"), "missing from history"),
            promql(_of_shares("sink_expired_messages_total"), "expired in Kafka"),
            promql(_of_shares("sink_rejected_messages_total"), "rejected"),
        ),
    ],
    [
        plot(
            "Spools",
            "short",
            promql(_of_agents("backlog_samples"), "samples waiting"),
            promql(_of_agents("spool_in_memory"), "agents with no disk"),
        ),
        plot("Age of the poller's sources", "s", promql(once("scheduler_source_age_seconds", "source"), "{{source}}")),
        plot(
            "Errors a second",
            "short",
            promql(f"max({rate('serve_kafka_errors_total')})", "reading Kafka"),
            promql(_of_shares("sink_write_errors_total"), "writing the database"),
            promql(_of_shares("detect_rule_errors_total"), "in rules"),
            promql(_of_shares("detect_notification_failures_total"), "sending findings"),
        ),
    ],
    [
        plot("Worst clock skew", "s", promql(f"max(abs({selector('node_clock_skew_seconds')}))", "skew")),
        plot(
            "Agents by release",
            "short",
            promql(f"count by (version) ({once('agent_info', 'node, version')})", "{{version}}"),
        ),
    ],
)
