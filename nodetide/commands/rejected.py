"""`nodetide rejected`: list or replay unreadable messages."""

from collections import Counter
from datetime import UTC, datetime

import click

from nodetide._options import cluster_option, command_settings, config_option, kafka_option
from nodetide_consumers.client.rejected import REPLAYED, UNREADABLE, Rejection, list_rejected, replay_rejected
from nodetide_consumers.wording import printable
from nodetide_runtime.transport import transport_for
from nodetide_schemas.codec import encode


@click.command("rejected")
@config_option
@kafka_option
@cluster_option
@click.option("--replay", is_flag=True, help="Send back those that this release can read, each once.")
@click.option("--json", "as_json", is_flag=True, help="List them as a JSON object a line, with each one's start.")
def command(config: str | None, kafka: str | None, cluster: str | None, replay: bool, as_json: bool) -> None:
    """List or replay unreadable messages.

    A consumer sets aside what it cannot read, such as a newer agent's samples. Upgrade the consumers, then replay.
    A replayed sample keeps its true age, so it goes into history and never passes for the present.
    """
    if replay and as_json:
        raise click.UsageError("--json is for the list, so it cannot go with --replay")
    settings = command_settings(config, {"kafka.brokers": kafka, "cluster": cluster})
    transport = transport_for(settings, "client")
    rejections = list_rejected(transport)
    if replay:
        counts = Counter(rejection.status for rejection in rejections)
        sent = replay_rejected(transport, rejections)
        click.echo(f"Replayed {sent}; {counts[REPLAYED]} replayed before; {counts[UNREADABLE]} still unreadable.")
        return
    for rejection in rejections:
        click.echo(encode(rejection) if as_json else _describe(rejection))
    if not rejections and not as_json:
        click.echo(f"No message of cluster {settings.cluster} has been rejected.")


def _describe(rejection: Rejection) -> str:
    when = datetime.fromtimestamp(rejection.appended / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    where = f"{rejection.topic}[{rejection.partition}]@{rejection.offset}"
    line = f"{when}  {rejection.status:10}  {where}  {','.join(rejection.readers)}: {rejection.reason}"
    # A reason may quote the message, which must not drive the terminal.
    return printable(line)
