"""`nodetide agent`: sample this node and publish to Kafka."""

import signal

import click

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, stop_on_signals
from nodetide_agent.node.run import new_sampler, run_agent


@click.command("agent")
@config_option
@kafka_option
@cluster_option
@click.option("--node", metavar="NAME", help="This node's name.  [default: the short host name]")
@click.option("--interval", metavar="SECONDS", type=float, help="The time between samples.  [default: 10]")
@click.option("--spool", metavar="DIR", help="Where samples wait until Kafka has them.")
def command(
    config: str | None,
    kafka: str | None,
    cluster: str | None,
    node: str | None,
    interval: float | None,
    spool: str | None,
) -> None:
    """Sample this node and publish to Kafka.

    SIGUSR1 makes the agent let go of the GPUs for a while, so that they can be reset.
    """
    stop = stop_on_signals()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # no GPU is held yet
    flags = {"agent.node": node, "agent.interval": interval, "agent.spool": spool}
    settings = command_settings(config, {"kafka.brokers": kafka, "cluster": cluster, **flags})
    sampler = new_sampler(settings)
    signal.signal(signal.SIGUSR1, lambda *_: sampler.release_gpus())
    run_agent(settings, stop, sampler)
