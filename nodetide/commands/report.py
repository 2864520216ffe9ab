"""`nodetide report`: usage and cost."""

import dataclasses
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any

import click
from rich.console import Console

from nodetide._options import cluster_option, command_settings, config_option, server_option, store_option
from nodetide._past import open_past
from nodetide_consumers.client.past import ServedPast, StoredPast
from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.reports.formats import FILE_FORMATS, as_tables
from nodetide_consumers.reports.notices import counting, notices
from nodetide_consumers.reports.query import clusters_with_runs
from nodetide_consumers.reports.suspects import PERIOD_MS, find_suspects
from nodetide_consumers.reports.usage import GROUPS, ReportRequest, groups_in
from nodetide_consumers.terminal.output import as_json as as_json_text
from nodetide_consumers.terminal.suspects import print_suspects
from nodetide_consumers.wording import printable
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.suspects import Suspects

_UNWRAPPED = 10_000
_IN_MEMORY_BYTES = 16 << 20


@click.command("report")
@config_option
@server_option
@store_option
@cluster_option
@click.option("--by", multiple=True, metavar="GROUP[,...]", help=f"{', '.join(GROUPS)}.  [default: user]")
@click.option("--since", metavar="DATE", help="The period's start, such as 2026-03-01 or 7d.  [default: all]")
@click.option("--until", metavar="DATE", help="The period's end, which is not part of it.")
@click.option("--timezone", metavar="ZONE", help="Where days begin.  [default: this machine's]")
@click.option("--whole-jobs", is_flag=True, help="Count each finished job whole, at its end, instead of clipping.")
@click.option("--user", help="Only this user's jobs.")
@click.option("--account", help="Only this account's jobs.")
@click.option("--partition", help="Only this partition's or queue's jobs.")
@click.option("--qos", help="Only the jobs with this QOS.")
@click.option(
    "--exclude-state", multiple=True, metavar="STATE[,...]", help="Leave out runs that ended so, as in node_fail."
)
@click.option("--sort", metavar="COLUMN", help="Sort by waste, gpu_waste or a column of --json, the largest first.")
@click.option("--limit", type=click.IntRange(1, 10**18), metavar="COUNT", help="Only the first rows.")
@click.option("--suspects", is_flag=True, help="Rank the nodes on which jobs fail too often.  [default: 4 weeks]")
@click.option("--format", "form", type=click.Choice(["table", *FILE_FORMATS]), help="[default: by --output, or table]")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="Write to a file.")
def command(
    config: str | None,
    server: str | None,
    store: str | None,
    limit: int | None,
    cluster: str | None,
    form: str | None,
    as_json: bool,
    suspects: bool,
    output: Path | None,
    **asked: Any,
) -> None:
    """Report jobs, core-hours, GPU-hours, waits, efficiency, waste, energy and cost.

    Usage is clipped to the period, and includes jobs that are still running.
    """
    form = "json" if as_json else form or (output.suffix[1:].lower() if output else "table")
    if output and form not in FILE_FORMATS:
        raise click.UsageError("--output needs a name that ends in .csv, .json or .parquet, or --format with one")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal: give --output FILE")
    settings = command_settings(config, {"store": store, "server": server, "cluster": cluster})
    with open_past(settings, store, server) as past:
        if suspects:
            _report_suspects(past, settings, form, output, limit=limit, **asked)
            return
        said = _report(past, settings, ReportRequest(**asked), limit, form, output, of_all=cluster is None)
    for line in said:
        click.echo(printable(line), err=True)


def _report(
    past: StoredPast | ServedPast,
    settings: Settings,
    request: ReportRequest,
    limit: int | None,
    form: str,
    output: Path | None,
    of_all: bool,
) -> list[str]:
    """Write the report, and return what else there is to say. `of_all` lets `--by cluster` show every cluster."""
    stored = (
        clusters_with_runs(past.store) if isinstance(past, StoredPast) and "cluster" in groups_in(request.by) else []
    )
    if isinstance(past, StoredPast) and of_all:
        past = StoredPast(past.store, settings.report, stored)
    report, seen = past.report(request, limit), Counter[str]()
    with closing(report.rows):
        counted = dataclasses.replace(report, rows=counting(report.rows, seen))
        if form in FILE_FORMATS:
            _write(partial(FILE_FORMATS[form], counted), output)
        elif total := past.total(request):
            console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
            for table in as_tables(counted, total):
                console.print(table)
        else:
            list(report.rows)  # it has none, but knows its gaps only once they are read
    said = list(notices(report, seen))
    if not seen["rows"]:
        said.insert(0, past.explain_no_runs())
    elif not of_all and (others := [name for name in stored if name != settings.cluster]):
        said.append(f"The store also has runs of {', '.join(others)}: leave out --cluster to see them all.")
    return said


def _report_suspects(
    past: StoredPast | ServedPast,
    settings: Settings,
    form: str,
    output: Path | None,
    since: str | None,
    until: str | None,
    timezone: str | None,
    **others: object,
) -> None:
    if form not in ("table", "json") or any(others.values()):
        raise click.UsageError("--suspects judges all runs, so it takes only a period, and gives a table or JSON")
    zone = find_zone(timezone or settings.report.timezone)
    last = parse_time(until, zone, now_ms()) if until else now_ms()
    first = parse_time(since, zone, now_ms()) if since else last - PERIOD_MS
    if first >= last:
        raise click.UsageError("--since must be before --until")
    if isinstance(past, ServedPast) and (since or until):
        raise click.UsageError("the server judges the last four weeks; for another period, give --store")
    found = (
        find_suspects(past.store, first, last)
        if isinstance(past, StoredPast)
        else past.client.get("suspects", Suspects)
    )
    if form == "json":
        _write(lambda file: file.writelines([as_json_text(found).encode(), b"\n"]), output)
    else:
        print_suspects(found, Console(width=None if sys.stdout.isatty() else _UNWRAPPED))


def _write(write: Callable[[IO[bytes]], None], output: Path | None) -> None:
    """Make the whole file first, so that a failure of the store leaves no half of a bill."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as draft:
        try:
            write(draft)
        except OSError as error:
            raise NodetideError(f"cannot write a temporary file: {error.strerror}. TMPDIR sets where") from None
        draft.seek(0)
        if output is None:
            shutil.copyfileobj(draft, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        try:
            with output.open("wb") as file:
                shutil.copyfileobj(draft, file)
        except OSError as error:
            raise NodetideError(f"cannot write {output}: {error.strerror}") from None
