"""`nodetide silence`: quiet findings for a time."""

import difflib
import re

import click

from nodetide._options import command_settings, config_option, server_option
from nodetide_agent.poller.schedulers.slurm.hostlist import expand_hosts
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.detect.rules import RULE_NAMES
from nodetide_consumers.detect.site_rules import site_rule_names
from nodetide_consumers.terminal.output import as_json, open_console
from nodetide_consumers.terminal.silences import print_silences, subject
from nodetide_consumers.wording import duration, printable
from nodetide_schemas.record import clean_text
from nodetide_schemas.settings import Settings
from nodetide_schemas.silences import MAX_SILENCED_NODES

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smhdw]) *")

_json_option = click.option("--json", "wants_json", is_flag=True, help="Print JSON.")


def _seconds(_: click.Context, __: click.Parameter, text: str) -> float:
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text).strip():
        raise click.BadParameter(f"{text!r} is not a length of time: write 30m, 2h, 1h30m, 3d or 1w")
    return sum(float(number) * _UNIT_S[unit] for number, unit in parts)


def _node_names(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    try:
        names = [clean_text(name.strip()) for hosts in lists for name in expand_hosts(hosts)]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if len(names) > MAX_SILENCED_NODES:
        raise click.BadParameter(f"that is {len(names):,} nodes, and one silence holds {MAX_SILENCED_NODES:,}")
    return names


def _check_rule(name: str, settings: Settings, client: ApiClient) -> None:
    """A site's own rule may be known here only by its findings."""
    known = [*RULE_NAMES, *site_rule_names(settings)]
    if name not in known and not client.findings(rule=name, resolved="any"):
        nearest = difflib.get_close_matches(name, known, 1) or known
        raise click.BadParameter(
            f"there is no rule {name!r}: did you mean {' or '.join(nearest)}?", param_hint="--rule"
        )


@click.group("silence")
def command() -> None:
    """Quiet a finding, a job, nodes or a user for a time.

    A silenced finding notifies nobody, and is still shown. Administrators may silence anything, and users their own
    jobs.
    """


@command.command()
@config_option
@server_option
@click.option("--finding", metavar="ID", help="One open finding.")
@click.option("--job", metavar="ID", help="Every finding of a job or an array.")
@click.option("--node", "nodes", metavar="NAMES", multiple=True, callback=_node_names, help="Such as cn[01-32],gpu1.")
@click.option("--user", metavar="NAME", help="Every finding of a user.")
@click.option("--rule", metavar="RULE", help="Only the findings of this rule.")
@click.option("--for", "seconds", metavar="TIME", required=True, callback=_seconds, help="Such as 30m, 2h or 3d.")
@click.option("--reason", metavar="TEXT", required=True, help="Why. It is shown beside the findings.")
@_json_option
def add(
    config: str | None,
    server: str | None,
    nodes: list[str],
    seconds: float,
    reason: str,
    wants_json: bool,
    **given: str | None,
) -> None:
    """Make a silence, and print its id."""
    named = {name: clean_text(text.strip()) for name, text in given.items() if text is not None}
    if len(named.keys() - {"rule"}) + bool(nodes) != 1:
        raise click.UsageError("give exactly one of --finding, --job, --node and --user")
    settings = command_settings(config, {"server": server})
    with ApiClient(settings) as client:
        if "rule" in named:
            _check_rule(named["rule"], settings, client)
        silence = client.silence(nodes=nodes, duration=seconds, reason=clean_text(reason), **named)
    if wants_json:
        click.echo(as_json(silence))
    else:
        click.echo(printable(f"Silenced {subject(silence)} for {duration(seconds)}. The silence's id is {silence.id}."))


@command.command("list")
@config_option
@server_option
@click.option("--all", "with_ended", is_flag=True, help="Also those that ended in the last day.")
@_json_option
def list_silences(config: str | None, server: str | None, with_ended: bool, wants_json: bool) -> None:
    """List the silences that are in force."""
    with ApiClient(command_settings(config, {"server": server})) as client:
        silences = client.silences(ended="any" if with_ended else None)
        if wants_json:
            click.echo(as_json(silences))
        else:
            print_silences(silences, client.cluster().now, open_console())


@command.command()
@click.argument("silence_id", metavar="ID")
@config_option
@server_option
@_json_option
def end(silence_id: str, config: str | None, server: str | None, wants_json: bool) -> None:
    """End a silence now. Its findings that are still open notify again."""
    if not silence_id.strip(" ."):
        raise click.UsageError("ID must be a silence's id, as `nodetide silence list` shows it")
    with ApiClient(command_settings(config, {"server": server})) as client:
        silence = client.end_silence(silence_id.strip())
    click.echo(as_json(silence) if wants_json else printable(f"The silence of {subject(silence)} has ended."))
