"""`nodetide top`: the live cluster."""

import sys

import click

from nodetide._options import command_settings, config_option, server_option
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.terminal.output import as_json, open_console
from nodetide_consumers.terminal.selection import Selection
from nodetide_consumers.terminal.top import EVERY_ROW, ask, print_once, watch
from nodetide_consumers.terminal.views import VIEWS

_ROWS_OF_EACH = 10


@click.command("top")
@click.argument("view", required=False, type=click.Choice(list(VIEWS)))
@config_option
@server_option
@click.option("--sort", metavar="FIELD", help="Sort by a field of --json; -FIELD puts the highest first.")
@click.option("--search", metavar="TEXT", default="", help="Only rows that hold these words.")
@click.option("--user", metavar="NAME", help="Only this user.")
@click.option("--queue", metavar="NAME", help="Only this queue or partition.")
@click.option("--node", metavar="NAME", help="Only this node.")
@click.option("--state", metavar="STATE", help="Only jobs or nodes in this state, such as pending or idle.")
@click.option("--limit", metavar="ROWS", type=click.IntRange(1, EVERY_ROW), help="Print at most this many rows.")
@click.option("--interval", metavar="SECONDS", type=click.FloatRange(0.5), default=3.0, help="[default: 3]")
@click.option("--once", is_flag=True, help="Print once, as when piped.")
@click.option("--json", "wants_json", is_flag=True, help="Print once, as JSON.")
def command(
    view: str | None,
    config: str | None,
    server: str | None,
    sort: str | None,
    search: str,
    limit: int | None,
    interval: float,
    once: bool,
    wants_json: bool,
    **given: str | None,
) -> None:
    """Watch jobs, nodes, users and findings live.

    When piped it prints once: all of the table that is named, or else the top of each.
    """
    filters = {name: value for name, value in given.items() if value is not None}
    names = [view] if view else ["jobs"] if sort else list(VIEWS)
    if view and (unfit := sorted(filters.keys() - VIEWS[view].filters.keys())):
        raise click.UsageError(f"--{unfit[0]} does not apply to {view}")
    selections = [
        Selection(name, sort or VIEWS[name].sort, search, filters)
        for name in names
        if filters.keys() <= VIEWS[name].filters.keys()
    ]
    with ApiClient(command_settings(config, {"server": server})) as client:
        if wants_json:
            answers = [ask(client, selection, limit or EVERY_ROW) for selection in selections]
            lists = {answer.selection.view: answer.page.items for answer in answers}
            click.echo(as_json(lists[view] if view else {"cluster": answers[0].cluster, **lists}))
        elif once or limit or not (sys.stdin.isatty() and sys.stdout.isatty()):
            print_once(client, selections, limit or (EVERY_ROW if view else _ROWS_OF_EACH), open_console())
        else:
            watch(client, selections[0], interval, open_console())
