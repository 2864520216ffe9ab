"""The body of /metrics: the server's own health, and then the cluster."""

from collections.abc import Generator, Iterator
from functools import partial

from nodetide_consumers.prometheus_text import MetricFamily, family, label, render, render_each, series
from nodetide_consumers.serve.metrics.native import native_families
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.serve.state_topic import state_key
from nodetide_consumers.standins.slurm_exporter import slurm_families, slurm_text
from nodetide_schemas.version import __version__


def metrics_pieces(live: ServerState) -> Generator[bytes, None, None]:
    yield render(own_families(live))
    if not live.ready:
        return  # until the server has caught up, its totals would be plausible but too low
    view, settings = live.scraped_view(), live.settings
    shows = partial(_owns_node, live) if settings.serve.split_node_metrics else None
    findings = live.findings.open()
    yield from render_each(native_families(view, findings, settings.cluster, settings.serve.job_metrics, shows))
    if settings.serve.slurm_metrics and view.schedule is not None and view.schedule.snapshot.scheduler == "slurm":
        yield render(slurm_families(view.schedule, shows=shows)) if shows else slurm_text(view.schedule)


def _owns_node(live: ServerState, name: str) -> bool:
    return live.feed.ownership.owns(state_key("node", name))


def own_families(live: ServerState) -> Iterator[MetricFamily]:
    cluster, feed = label("cluster", live.settings.cluster), live.feed
    about = f"{cluster},{label('version', __version__)},{label('replica', live.replica)}"
    yield family("nodetide_serve_info", "The server's release, host and process.", series([(about, 1)]))
    for name, value, help_text in (
        ("ready", live.ready, "1 once the server has read what Kafka held at its start."),
        ("leader", feed.ownership.owns_fleet, "1 on exactly one replica of a cluster."),
        ("partitions", len(feed.ownership.partitions), "Partitions whose keys this replica publishes."),
        ("connected", feed.connected, "1 if Kafka answers and has the cluster's topics."),
        ("lag_messages", feed.lag_messages, "Messages that the server has yet to read."),
        ("lag_seconds", feed.lag_seconds, "How far the server is behind the newest samples."),
        ("messages_total", feed.messages, "Messages read."),
        ("unreadable_messages_total", feed.unreadable, "Messages that could not be read."),
        ("refused_samples_total", live.state.samples_refused, "Samples from nodes past `serve.max_nodes`."),
        ("kafka_errors_total", feed.errors, "Errors in reading from Kafka."),
        ("state_errors_total", live.state_errors, "Failures to write the state topic."),
    ):
        yield family(f"nodetide_serve_{name}", help_text, series([(cluster, value)]))
