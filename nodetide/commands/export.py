"""`nodetide export`: stored samples as Parquet."""

import click

from nodetide._options import cluster_option, command_settings, config_option, store_option
from nodetide._store import store_of
from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.reports.parquet import TABLES, export_samples
from nodetide_consumers.store.database import LARGEST_INTEGER
from nodetide_runtime.zones import find_zone
from nodetide_schemas.record import now_ms


@click.command("export")
@click.argument("file")
@config_option
@store_option
@cluster_option
@click.option("--table", type=click.Choice(TABLES), default=TABLES[0], show_default=True, help="Which samples.")
@click.option("--since", metavar="DATE", help="The period's start, such as 2026-03-01 or 7d.  [default: all]")
@click.option("--until", metavar="DATE", help="The period's end, which is not part of it.")
@click.option("--job", metavar="ID", help="Only the samples of this job, task or array.")
@click.option("--node", metavar="NAME", help="Only this node's samples.")
def command(
    file: str,
    config: str | None,
    store: str | None,
    cluster: str | None,
    table: str,
    since: str | None,
    until: str | None,
    **filters: str | None,
) -> None:
    """Write stored samples to FILE as Parquet."""
    settings = command_settings(config, {"store": store, "cluster": cluster})
    zone = find_zone(settings.report.timezone)
    first = parse_time(since, zone, now_ms()) if since else 0
    last = parse_time(until, zone, now_ms()) if until else LARGEST_INTEGER
    with store_of(settings, read_only=True) as history:
        count = export_samples(history, table, file, first, last, {name: v for name, v in filters.items() if v})
    click.echo(f"{file}: {count:,} rows of {table}")
