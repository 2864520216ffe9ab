"""`nodetide replay`: the rules over the past."""

from functools import partial

import click

from nodetide._options import cluster_option, command_settings, config_option, encoding_option, store_option
from nodetide._store import store_of
from nodetide_consumers.replay.csv_file import replay_file
from nodetide_consumers.replay.playback import summary_lines
from nodetide_consumers.replay.stored_history import replay_store
from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.store.database import LARGEST_INTEGER
from nodetide_consumers.wording import counted, printable_json
from nodetide_runtime.zones import find_zone
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms


@click.command("replay")
@click.argument("file", required=False)
@config_option
@store_option
@cluster_option
@click.option("--since", metavar="DATE", help="The stored period's start, such as 2026-03-01 or 7d.  [default: all]")
@click.option("--until", metavar="DATE", help="The stored period's end, which is not part of it.")
@encoding_option
def command(
    file: str | None,
    config: str | None,
    store: str | None,
    cluster: str | None,
    since: str | None,
    until: str | None,
    encoding: str | None,
) -> None:
    """Show what `detect` would have found with these settings. Nobody is notified, and nothing is stored.

    FILE is a CSV file of job samples, gzipped or not, or - for standard input. Without it, stored history is replayed.
    Prints each finding as a line of JSON, and a summary by rule on standard error.
    """
    if file is not None and (store or since or until):
        raise click.UsageError("--store, --since and --until are for stored history, and cannot go with a FILE")
    settings = command_settings(config, {"store": store, "cluster": cluster})
    if file is not None:
        replayed = replay_file(file, settings, encoding)
    else:
        zone = find_zone(settings.report.timezone)
        first = parse_time(since, zone, now_ms()) if since else 0
        last = parse_time(until, zone, now_ms()) if until else LARGEST_INTEGER
        replayed = replay_store(partial(store_of, settings, read_only=True), settings, first, last)
    for finding in replayed.findings:
        click.echo(printable_json(encode(finding)))
    click.echo("\n".join(summary_lines(replayed)), err=True)
    if replayed.rule_errors:
        raise click.ClickException(f"rules failed {counted(replayed.rule_errors, 'time')}, so findings may be missing")
