"""The `nodetide` command."""

import importlib
import sys
from typing import Any

import click

from nodetide_runtime.secrets import redact
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.version import __version__

# Name: (module in nodetide.commands, summary). Only the chosen module is imported, which keeps the agent small.
COMMANDS = {
    "up": ("up", "Run every role on this machine."),
    "top": ("top", "Watch the live cluster."),
    "job": ("job", "Show one job, with advice."),
    "jobs": ("jobs", "Find running and finished jobs."),
    "silence": ("silence", "Quiet findings for a time."),
    "report": ("report", "Report usage, waste and cost."),
    "mail": ("mail", "Mail a job's report, as Slurm's MailProg."),
    "digest": ("digest", "Mail each owner the week's waste."),
    "doctor": ("doctor", "Say why there is no data."),
    "agent": ("agent", "Sample this node and publish to Kafka."),
    "poll": ("poll", "Ask the scheduler and publish to Kafka."),
    "serve": ("serve", "Serve metrics, the API and the web page."),
    "detect": ("detect", "Find jobs and nodes that are going wrong."),
    "replay": ("replay", "Try the rules on the past."),
    "sink": ("sink", "Store history in a database."),
    "topics": ("topics", "Create the cluster's Kafka topics."),
    "tail": ("tail", "Print a topic's messages."),
    "rejected": ("rejected", "List or replay unreadable messages."),
    "sample": ("sample", "Print one sample of this node."),
    "inspect": ("inspect", "Print what a scheduler's saved output holds."),
    "import": ("import_runs", "Store the jobs in accounting logs."),
    "export": ("export", "Write stored samples as Parquet."),
    "forget": ("forget", "Take a person out of the history."),
    "simulate": ("simulate", "Publish a made-up fleet."),
    "novelty": ("novelty", "Flag unusual values in a CSV series."),
    "slurm-exporter": ("slurm_exporter", "Stand in for prometheus-slurm-exporter."),
    "lrms-info": ("lrms_info", "Describe the batch system as ARC's LRMSInfo does."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"nodetide.commands.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NodetideError as error:
            raise click.ClickException(redact(str(error))) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nodetide")
def main() -> None:
    """What every node, user and job of a cluster is really doing."""


def mail_prog() -> None:
    main(["mail", *sys.argv[1:]], prog_name="nodetide")
