import sys

import click

from nodetide_agent.schedulers.saved import read_saved
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError


@click.command("inspect")
@click.argument("file")
@click.option("--timezone", metavar="NAME", help="The zone of times written without one.  [default: this machine's]")
def command(file: str, timezone: str | None) -> None:
    """Print what a scheduler's saved output or accounting log holds, as one JSON object a line.

    The format is recognised, gzip included, and FILE may be - for standard input. Rows that cannot be read are
    reported by line, and the others are still printed.
    """
    saved = read_saved(file, timezone)
    sys.stdout.buffer.writelines(encode(record) + b"\n" for record in saved.records)
    sys.stdout.buffer.flush()
    for row in sorted(saved.bad_rows):
        click.echo(f"{file}, line {row.line}: {row.reason}", err=True)
    if not saved.by_cluster and not saved.bad_rows:
        click.echo(f"{file} was read as {saved.description}, and holds no node, queue or job", err=True)
    if saved.bad_rows:
        raise NodetideError(f"{len(saved.bad_rows):,} of the rows in {file} could not be read")
