"""`nodetide detect`: findings from the stream."""

import click

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, stop_on_signals
from nodetide_consumers.detect.run import run_detect


@click.command("detect")
@config_option
@kafka_option
@cluster_option
@click.option("--alertmanager", "alertmanagers", metavar="URL", multiple=True, help="Send alerts here. Repeatable.")
@click.option("--webhook", metavar="URL", help="Post each finding here as JSON.")
def command(
    config: str | None, kafka: str | None, cluster: str | None, alertmanagers: tuple[str, ...], webhook: str | None
) -> None:
    """Say which job or node is going wrong.

    Findings go to the findings topic, and from there to the API, /metrics and the store. Run several to share the work.
    """
    flags = {
        "kafka.brokers": kafka,
        "cluster": cluster,
        "detect.alertmanagers": alertmanagers or None,
        "detect.webhook": webhook,
    }
    run_detect(command_settings(config, flags), stop_on_signals())
