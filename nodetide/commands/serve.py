"""`nodetide serve`: metrics, the API and the web page."""

import click

from nodetide._options import (
    cluster_option,
    command_settings,
    config_option,
    kafka_option,
    stop_on_signals,
    store_option,
)
from nodetide_consumers.serve.run import run_serve


@click.command("serve")
@config_option
@kafka_option
@cluster_option
@store_option
@click.option("--listen", metavar="HOST:PORT", help="The address to listen on.  [default: 127.0.0.1:8433]")
def command(config: str | None, kafka: str | None, cluster: str | None, store: str | None, listen: str | None) -> None:
    """Serve /metrics, the JSON API and the web page, and publish the state topic."""
    stop = stop_on_signals()
    flags = {"kafka.brokers": kafka, "cluster": cluster, "store": store, "serve.listen": listen}
    run_serve(command_settings(config, flags), stop)
