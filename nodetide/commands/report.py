"""`nodetide report`: usage and cost."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from nodetide._options import cluster_option, command_settings, config_option, store_option
from nodetide._store import store_of
from nodetide_consumers.reports.formats import FILE_FORMATS, as_table
from nodetide_consumers.reports.query import explain_no_runs
from nodetide_consumers.reports.usage import GROUPS, ReportRequest, usage_report
from nodetide_schemas.errors import NodetideError

_UNWRAPPED = 10_000


@click.command("report")
@config_option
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
@click.option("--format", "form", type=click.Choice(["table", *FILE_FORMATS]), help="[default: by --output, or table]")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="Write to a file.")
def command(
    config: str | None,
    store: str | None,
    cluster: str | None,
    form: str | None,
    as_json: bool,
    output: Path | None,
    **asked: Any,
) -> None:
    """Report jobs, core-hours, GPU-hours, waits, efficiency and cost.

    Usage is clipped to the period, and includes jobs that are still running.
    """
    form = "json" if as_json else form or (output.suffix[1:].lower() if output else "table")
    if output and form not in FILE_FORMATS:
        raise click.UsageError("--output needs a name that ends in .csv, .json or .parquet, or --format with one")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal: give --output FILE")
    settings = command_settings(config, {"store": store, "cluster": cluster})
    request = ReportRequest(**asked)
    with store_of(settings, read_only=True) as history:
        report = usage_report(history, request, settings.report)
        if not report.rows:
            click.echo(explain_no_runs(history), err=True)
        if form in FILE_FORMATS:
            _write(FILE_FORMATS[form](report), output)
        elif report.rows:
            (total,) = usage_report(history, dataclasses.replace(request, by=["cluster"]), settings.report).rows
            Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(as_table(report, total))


def _write(content: bytes, output: Path | None) -> None:
    if output is None:
        click.echo(content, nl=False)
        return
    try:
        output.write_bytes(content)
    except OSError as error:
        raise NodetideError(f"cannot write {output}: {error.strerror}") from None
