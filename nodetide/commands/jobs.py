"""`nodetide jobs`: past and present runs."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import click

from nodetide._options import cluster_option, command_settings, config_option, server_option, store_option
from nodetide._past import open_past
from nodetide_consumers.reports.run_list import RunsRequest
from nodetide_consumers.terminal.output import as_json, open_console
from nodetide_consumers.terminal.runs import runs_table
from nodetide_consumers.wording import printable
from nodetide_schemas.past import ListedRun

_ROWS_IN_A_TABLE = 50


@click.command("jobs")
@config_option
@server_option
@store_option
@cluster_option
@click.option("-u", "--user", help="Only this user's.")
@click.option("--account", help="Only this account's.")
@click.option("--queue", "--partition", "queue", help="Only this queue's.")
@click.option("--node", help="Only those that held this node.")
@click.option("--name", help="Only those of this name, in which * stands for any text.")
@click.option(
    "--state", multiple=True, metavar="STATE[,...]", help="Only those in these states, such as failed, or finished."
)
@click.option("--since", metavar="DATE", help="Only those that ran since, say, yesterday, 7d or 2026-03-01.")
@click.option("--until", metavar="DATE", help="Only those that ran before then.")
@click.option("--timezone", metavar="ZONE", help="Where days begin.  [default: this machine's]")
@click.option("--sort", metavar="ORDER", help="end, waste or gpu_waste, from the highest.  [default: end]")
@click.option(
    "-n", "--limit", type=click.IntRange(1, 10**18 - 1), metavar="COUNT", help="[default: 50, or all as JSON]"
)
@click.option("--json", "wants_json", is_flag=True, help="Print a list of records.")
def command(
    config: str | None,
    server: str | None,
    store: str | None,
    cluster: str | None,
    limit: int | None,
    wants_json: bool,
    **asked: Any,
) -> None:
    """List running and finished jobs, the latest or the most wasteful first."""
    settings = command_settings(config, {"server": server, "store": store, "cluster": cluster})
    request, shown = RunsRequest(**asked), limit or _ROWS_IN_A_TABLE
    with open_past(settings, store, server) as past:
        with closing(past.runs(request, limit if wants_json else shown + 1)) as found:
            if wants_json:
                _print_json(found)
                return
            runs = list(found)
        if not runs:
            click.echo(printable(past.explain_no_runs()), err=True)
            return
    console = open_console()
    console.print(runs_table(runs[:shown], console.width, request.order))
    if runs[shown:] and limit is None:
        click.echo(f"These are the first {shown}. --limit shows more.", err=True)


def _print_json(runs: Iterable[ListedRun]) -> None:
    before = "["
    for run in runs:
        click.echo(before + as_json(run), nl=False)
        before = ",\n"
    click.echo("[]" if before == "[" else "]")
