"""`nodetide export`: stored history as Parquet."""

import click

from nodetide._options import cluster_option, command_settings, config_option, store_option
from nodetide._store import store_of
from nodetide_consumers.archive.opening import SCHEMES, open_archive
from nodetide_consumers.reports.calendar import parse_time
from nodetide_consumers.reports.parquet import TABLES, export_table
from nodetide_consumers.store import url_scheme
from nodetide_consumers.store.database import LARGEST_INTEGER
from nodetide_runtime.zones import find_zone
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings


@click.command("export")
@click.argument("file")
@config_option
@store_option
@cluster_option
@click.option("--table", type=click.Choice(TABLES), default=TABLES[0], show_default=True, help="Which table.")
@click.option("--since", metavar="DATE", help="The period's start, such as 2026-03-01 or 7d.  [default: all]")
@click.option("--until", metavar="DATE", help="The period's end, which is not part of it.")
@click.option("--job", metavar="ID", help="Only the rows of this job, task or array.")
@click.option("--node", metavar="NAME", help="Only this node's rows.")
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
    """Write stored samples, runs or roll-ups to FILE as Parquet.

    If FILE is an archive's URL, such as parquet:///DIR, all samples and finished runs of the period are added to it.
    """
    settings = command_settings(config, {"store": store, "cluster": cluster})
    zone = find_zone(settings.report.timezone)
    first = parse_time(since, zone, now_ms()) if since else 0
    last = parse_time(until, zone, now_ms()) if until else LARGEST_INTEGER
    equal = {name: value for name, value in filters.items() if value}
    if "://" in file and url_scheme(file) in SCHEMES:
        if equal or click.get_current_context().get_parameter_source("table") != click.core.ParameterSource.DEFAULT:
            raise click.UsageError("an archive takes whole samples, so leave out --table, --job and --node")
        _fill_archive(file, settings, first, last)
        return
    with store_of(settings, read_only=True) as history:
        count = export_table(history, settings.archive, table, file, (first, last, equal))
    click.echo(f"{file}: {count:,} rows of {table}")


def _fill_archive(url: str, settings: Settings, since: int, until: int) -> None:
    archive = open_archive(url, settings.cluster)
    from nodetide_consumers.archive.moving import move_in

    with store_of(settings, read_only=True) as history:
        new = +move_in(history, archive, since, until)
    click.echo(
        f"{url}: " + (", ".join(f"{count:,} new rows of {name}" for name, count in new.items()) or "nothing new")
    )
