import sys
from contextlib import closing

import click

from nodetide._options import encoding_option
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_consumers.wording import printable
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError


@click.command("inspect")
@click.argument("file")
@click.option("--timezone", metavar="NAME", help="The zone of times written without one.  [default: this machine's]")
@encoding_option
def command(file: str, timezone: str | None, encoding: str | None) -> None:
    """Print what a scheduler's saved output or accounting log holds, as one JSON object a line.

    The format is recognised, gzip included, and FILE may be - for standard input. Rows and values that cannot be
    read are reported by line, and the rest is still printed.
    """
    with closing(read_saved(file, timezone, encoding=encoding)) as saved:
        sys.stdout.buffer.writelines(encode(record) + b"\n" for record in saved)
    sys.stdout.buffer.flush()
    for complaint in saved.complaints:
        click.echo(printable(f"{file}, {complaint}"), err=True)
    if not saved.record_count and not saved.bad_rows:
        click.echo(f"{file} was read as {saved.description}, and holds no node, queue or job", err=True)
    if saved.bad_rows:
        raise NodetideError(f"{saved.bad_row_count:,} of the rows in {file} could not be read")
    if saved.lost_values:
        raise NodetideError(f"some values in {file} could not be read")
