"""`nodetide slurm-exporter`: a stand-in for prometheus-slurm-exporter."""

import click

from nodetide._options import command_settings, config_option, stop_on_signals
from nodetide_agent.poller.poller import Poller
from nodetide_consumers.serve.slurm_exporter import run_slurm_exporter


@click.command("slurm-exporter", context_settings={"help_option_names": ["-h", "-help", "--help"]})
@click.option(
    "-listen-address", "--listen-address", "address", default=":8080", show_default=True, help="Where to listen."
)
@click.option(
    "-gpus-acct",
    "--gpus-acct",
    "gpus",
    type=bool,
    metavar="[=true|false]",
    is_flag=False,
    flag_value=True,
    default=False,
    help="Also expose the four slurm_gpus_* metrics.",
)
@config_option
def command(address: str, gpus: bool, config: str | None) -> None:
    """Serve the metrics of prometheus-slurm-exporter, with its flags and with no Kafka."""
    stop = stop_on_signals()
    settings = command_settings(config, {"serve.listen": address, "poll.scheduler": "slurm"}, find_up=False)
    run_slurm_exporter(settings, Poller(settings, stop).poll, gpus, stop)
