"""`nodetide sample`."""

import sys

import click
import msgspec

from nodetide._options import cluster_option, command_settings, config_option
from nodetide_agent.node.single_sample import sample_once
from nodetide_schemas.codec import encode


@click.command("sample")
@click.option("--root", metavar="DIR", help="Read DIR/proc and DIR/sys. What is missing there is absent.")
@click.option("--node", metavar="NAME", help="This node's name. The default is its host name.")
@cluster_option
@config_option
def command(root: str | None, node: str | None, cluster: str | None, config: str | None) -> None:
    """Print one sample of this node as JSON. It needs no Kafka."""
    settings = command_settings(config, {"node.root": root, "agent.node": node, "cluster": cluster}, find_up=False)
    line = encode(sample_once(settings))
    click.echo(msgspec.json.format(line) if sys.stdout.isatty() else line)
