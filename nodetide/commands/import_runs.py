"""`nodetide import`: store the finished jobs in saved accounting."""

import click

from nodetide._options import cluster_option, command_settings, config_option, store_option
from nodetide._store import store_of
from nodetide_agent.poller.schedulers.saved import SavedFile, read_saved
from nodetide_consumers.reports.importing import import_runs
from nodetide_consumers.store import Store
from nodetide_consumers.wording import printable
from nodetide_schemas.errors import NodetideError

_COMPLAINTS_SHOWN = 100


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@config_option
@store_option
@cluster_option
@click.option("--timezone", metavar="ZONE", help="The zone of times that name none.  [default: this machine's]")
@click.option("--any-cluster", is_flag=True, help="Store jobs even if their file names another cluster.")
def command(
    files: tuple[str, ...],
    config: str | None,
    store: str | None,
    cluster: str | None,
    timezone: str | None,
    any_cluster: bool,
) -> None:
    """Store the finished jobs in saved sacct output or a scheduler's accounting log.

    Importing a file again changes nothing. If a file, a row or a value cannot be read, the rest is stored and the exit
    status is 1.
    """
    settings = command_settings(config, {"store": store, "cluster": cluster})
    complete = True
    with store_of(settings, read_only=False) as history:
        for path in files:
            try:
                complete &= _import_file(history, path, read_saved(path, timezone), any_cluster)
            except NodetideError as error:
                complete = False
                click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
    if not complete:
        raise SystemExit(1)


def _import_file(history: Store, path: str, saved: SavedFile, any_cluster: bool) -> bool:
    """Return whether every row and value could be read."""
    others = [name for name in saved.clusters if name.lower() != history.cluster.lower()]
    if others and not any_cluster:
        cure = f"give --cluster {others[0]}, or" if len(saved.clusters) == 1 else "save one file for each, or give"
        raise NodetideError(
            f"{path} holds jobs of cluster {', '.join(others)}, not {history.cluster}, so none was stored:"
            f" {cure} --any-cluster to store them as {history.cluster}'s"
        )
    for complaint in saved.complaints[:_COMPLAINTS_SHOWN]:
        click.echo(printable(f"{path}, {complaint}"), err=True)
    new, known, unfinished, undated = import_runs(history, saved.scheduler, saved.records)
    if undated:
        cure = "save the End column too, or for LSF set LSB_DISPLAY_YEAR=Y"
        click.echo(printable(f"{path}: {undated:,} finished jobs have no end time, and are left out: {cure}"), err=True)
    if not (new or known or unfinished or undated or saved.bad_rows) and saved.records:
        raise NodetideError(f"{path} ({saved.description}) holds no jobs; `nodetide inspect` shows what it does hold")
    counts = {"already stored": known, "not finished, left out": unfinished, "unreadable": len(saved.bad_rows)}
    rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    click.echo(printable(f"{path}: {new:,} new runs in cluster {history.cluster}{rest}"))
    return not (saved.complaints or undated)
