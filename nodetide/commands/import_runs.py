"""`nodetide import`: store the finished jobs in saved accounting."""

import os
import sys
from contextlib import closing

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from nodetide._options import cluster_option, command_settings, config_option, encoding_option, store_option
from nodetide._store import store_of
from nodetide_agent.poller.schedulers.saved import SavedFile, read_saved
from nodetide_consumers.reports.importing import import_runs
from nodetide_consumers.store import Store
from nodetide_consumers.wording import printable, utc_time
from nodetide_schemas.errors import NodetideError

_COMPLAINTS_SHOWN = 100


@click.command("import")
@click.argument("files", nargs=-1, metavar="FILE...")
@config_option
@store_option
@cluster_option
@click.option("--timezone", metavar="ZONE", help="The zone of times that name none.  [default: this machine's]")
@encoding_option
@click.option("--list", "wants_list", is_flag=True, help="List the imports that can be undone.")
@click.option("--undo", type=click.IntRange(1, 2**31 - 1), metavar="NUMBER", help="Take back what that import changed.")
@click.option("--any-cluster", is_flag=True, help="Store jobs even if their file names another cluster.")
def command(
    files: tuple[str, ...],
    config: str | None,
    store: str | None,
    cluster: str | None,
    timezone: str | None,
    encoding: str | None,
    wants_list: bool,
    undo: int | None,
    any_cluster: bool,
) -> None:
    """Store the finished jobs in saved sacct output or a scheduler's accounting log.

    Importing a file again changes nothing. If a file, a row or a value cannot be read, the rest is stored and the exit
    status is 1.
    """
    if sum(map(bool, (files, wants_list, undo))) != 1:
        raise click.UsageError("give one of FILE..., --list and --undo")
    settings = command_settings(config, {"store": store, "cluster": cluster})
    complete = True
    with store_of(settings, read_only=False) as history:
        if undo:
            click.echo(printable(f"Import {undo}, of {history.undo_import(undo).file}, is undone."))
        for each in history.imports() if wants_list else ():
            click.echo(printable(f"{each.number}  {utc_time(each.imported)}  {each.new_runs:,} new runs  {each.file}"))
        for path in files:
            try:
                with closing(_read_file(path, timezone, encoding)) as saved:
                    complete &= _import_file(history, path, saved, any_cluster)
            except NodetideError as error:
                complete = False
                click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
    if not complete:
        raise SystemExit(1)


def _progress_bar() -> Progress:
    """It is drawn only on a terminal, and removed when it is done."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _read_file(path: str, timezone: str | None, encoding: str | None) -> SavedFile:
    """Read it all before any is stored, since even its last line may show that it must be refused."""
    with _progress_bar() as bar:
        size = os.path.getsize(path) if os.path.isfile(path) else None
        task = bar.add_task(printable(f"Reading {path}"), total=size)
        return read_saved(path, timezone, encoding=encoding, progress=lambda done: bar.update(task, completed=done))


def _import_file(history: Store, path: str, saved: SavedFile, any_cluster: bool) -> bool:
    """Return whether every row and value could be read."""
    others = [name for name in sorted(saved.clusters) if name.lower() != history.cluster.lower()]
    if others and not any_cluster:
        cure = f"give --cluster {others[0]}, or" if len(saved.clusters) == 1 else "save one file for each, or give"
        raise NodetideError(
            f"{path} holds jobs of cluster {', '.join(others)}, not {history.cluster}, so none was stored:"
            f" {cure} --any-cluster to store them as {history.cluster}'s"
        )
    for complaint in saved.complaints[:_COMPLAINTS_SHOWN]:
        click.echo(printable(f"{path}, {complaint}"), err=True)
    with _progress_bar() as bar:
        records = bar.track(saved, saved.record_count, description=printable(f"Storing {path}"))
        new, known, unfinished, undated, number = import_runs(history, path, saved.scheduler, records)
    if undated:
        cure = "save the End column too, or for LSF set LSB_DISPLAY_YEAR=Y"
        click.echo(printable(f"{path}: {undated:,} finished jobs have no end time, and are left out: {cure}"), err=True)
    if not (new or known or unfinished or undated or saved.bad_rows) and saved.record_count:
        raise NodetideError(f"{path} ({saved.description}) holds no jobs; `nodetide inspect` shows what it does hold")
    counts = {"already stored": known, "not finished, left out": unfinished, "unreadable": saved.bad_row_count}
    rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    rest += f" (import {number})" if number else ""
    click.echo(printable(f"{path}: {new:,} new runs in cluster {history.cluster}{rest}"))
    return not (saved.complaints or undated)
