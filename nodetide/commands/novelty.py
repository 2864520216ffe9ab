"""`nodetide novelty`: the streaming detector over a CSV file."""

from __future__ import annotations

import sys
from typing import TextIO

import click

from nodetide_consumers.detect.novelty.report import write_flags
from nodetide_consumers.detect.novelty.series import SeriesError, read_series


@click.command("novelty")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--column", metavar="NAME", help="The column of values.  [default: 'value', or the only other column]")
@click.option("--time-format", metavar="FORMAT", help="For other dates than ISO 8601, as in '%d/%m/%Y %H:%M'.")
@click.option("--decimal-comma", is_flag=True, help="Read 1,5 as one and a half.")
def command(file: TextIO, column: str | None, time_format: str | None, decimal_comma: bool) -> None:
    """Mark unusual points in a series.

    FILE is a CSV file of `timestamp,value` rows, oldest first, or - for standard input. Prints `timestamp,flagged`,
    with 0 or 1 for every row.
    """
    points = read_series(file, column, time_format=time_format, decimal_comma=decimal_comma)
    try:
        warnings = write_flags(points, sys.stdout)
    except SeriesError as error:
        raise click.ClickException(f"{file.name}: {error}") from None
    except UnicodeDecodeError:
        raise click.ClickException(f"{file.name} is not UTF-8 text: unpack it, or save it as 'CSV UTF-8'") from None
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
