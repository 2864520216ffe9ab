"""`nodetide up`: every role on this machine."""

import os

import click

from nodetide._options import cluster_option, command_settings, config_option, stop_on_signals, store_option
from nodetide._up.run import run_up
from nodetide_runtime.paths import state_directory
from nodetide_runtime.secrets import redact
from nodetide_schemas.settings import Settings


@click.command("up")
@config_option
@click.option("--kafka", metavar="HOST:PORT[,...]", help="Use these brokers instead of a local log.")
@cluster_option
@store_option
@click.option("--listen", metavar="ADDR", help="Where to serve.  [default: 127.0.0.1:8433]")
@click.option("--data", metavar="DIR", help="Where the log and history are kept.  [default: ~/.local/state/nodetide]")
@click.option("--interval", metavar="SECONDS", type=float, help="The time between samples.  [default: 10]")
@click.option("--simulate", metavar="NODES", type=int, help="Show a made-up fleet instead of this machine.")
def command(
    config: str | None,
    kafka: str | None,
    cluster: str | None,
    store: str | None,
    listen: str | None,
    data: str | None,
    interval: float | None,
    simulate: int | None,
) -> None:
    """Run every role on this machine, on a local log and SQLite, until Ctrl-C."""
    stop = stop_on_signals()
    flags = {"kafka.brokers": kafka, "cluster": cluster, "store": store, "serve.listen": listen}
    settings = command_settings(
        config, {**flags, "agent.interval": interval, "simulate.nodes": simulate}, find_up=False
    )
    folder = os.path.abspath(os.path.expanduser(data or state_directory()))
    run_up(settings, folder, stop, simulate=simulate is not None, on_ready=_say_where_to_look)
    click.echo("nodetide has stopped. Its history is kept.")


def _say_where_to_look(settings: Settings) -> None:
    messages = f"Kafka      {settings.kafka.brokers}" if settings.kafka.brokers else "Messages   nodetide tail samples"
    text = f"""
nodetide is up, as cluster {settings.cluster}. Ctrl-C stops it.

  Web page   {settings.server}/
  Metrics    {settings.server}/metrics
  API        {settings.server}/api/v1/nodes
  Terminal   nodetide top
  History    {settings.store}
  {messages}
"""
    click.echo(redact(text))
