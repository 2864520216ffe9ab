"""`nodetide simulate`: publish a made-up fleet."""

import logging

import click
from msgspec.structs import replace

from nodetide._options import cluster_option, command_settings, config_option, kafka_option, stop_on_signals
from nodetide_agent.simulator.fleet import simulated_name
from nodetide_agent.simulator.run import run_simulator
from nodetide_runtime.transport import has_transport, transport_for
from nodetide_schemas.errors import NodetideError


@click.command("simulate")
@config_option
@kafka_option
@cluster_option
@click.option("--nodes", type=int, metavar="N", help="Nodes in the fleet.  [default: 100]")
@click.option("--seed", type=int, metavar="N", help="Chooses the jobs and the faults.  [default: 0]")
@click.option("--interval", type=float, metavar="S", help="Seconds between a node's samples.  [default: 10]")
@click.option("--fault-rate", type=float, metavar="N", help="Faults a node a day; 0 for none.  [default: 0.5]")
@click.option("--past", type=float, metavar="S", help="Start this many seconds ago, and catch up.")
@click.option("--speed", type=float, metavar="X", help="Catch up at X times real time.  [default: no limit]")
@click.option("--duration", type=float, metavar="S", help="Stop after this many simulated seconds.")
@click.option("--truth", metavar="FILE", help="Write each injected fault here, as a line of JSON.")
@click.option("--separate-batches", is_flag=True, default=None, help="One sample a Kafka batch, as agents send them.")
def command(
    config: str | None, kafka: str | None, cluster: str | None, interval: float | None, **options: object
) -> None:
    """Publish a made-up fleet: samples, scheduler snapshots and finished jobs, with known faults.

    The cluster's name is given the prefix `sim-` if it lacks it, and its topics are created if they are missing.
    """
    flags = {f"simulate.{name}": value for name, value in options.items()}
    flags |= {"kafka.brokers": kafka, "cluster": cluster, "agent.interval": interval}
    settings = command_settings(config, flags)
    settings = replace(settings, cluster=simulated_name(settings.cluster))
    if has_transport(settings):
        try:
            transport_for(settings, "topics").create_topics()
        except NodetideError as error:
            logging.getLogger("nodetide.simulate").warning(
                "could not create the topics, so waiting for them: %s", error
            )
    run_simulator(settings, stop_on_signals())
