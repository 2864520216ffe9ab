"""`nodetide forget`: takes a person out of the history."""

import sys
from contextlib import closing

import click
from msgspec.structs import replace

from nodetide._options import cluster_option, command_settings, config_option
from nodetide._store import store_url_in
from nodetide_consumers.archive.opening import SCHEMES, open_archive
from nodetide_consumers.sinks.registry import choose_target
from nodetide_consumers.store import open_store, url_scheme
from nodetide_consumers.wording import printable
from nodetide_runtime.paths import state_directory
from nodetide_runtime.secrets import redact


@click.command("forget")
@config_option
@cluster_option
@click.option("--user", required=True, help="The person's user name.")
@click.option("--store", "stores", multiple=True, metavar="URL", help="What a sink writes to. Give it once for each.")
@click.option("--monster", "monsters", multiple=True, metavar="URL", help="Likewise, a database of MonSTer's tables.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask at a terminal.")
def command(
    config: str | None, cluster: str | None, user: str, stores: tuple[str, ...], monsters: tuple[str, ...], yes: bool
) -> None:
    """Remove what names a person, and keep what their jobs used under an alias, so that totals still add up.

    It cannot be undone, and replaying old messages or files does not bring them back.
    """
    if not user.strip():
        raise click.UsageError("--user needs a name")
    settings = command_settings(config, {"cluster": cluster, "store": next(iter((*stores, *monsters)), None)})
    places = [*((url, False) for url in stores), *((url, True) for url in monsters)]
    if not yes and sys.stdin.isatty():
        click.confirm(printable(f"Forget {user} in cluster {settings.cluster}, for good?"), abort=True)
    if not places:
        places = [(settings.store or store_url_in(state_directory()), settings.sink.monster)]
        places += [(settings.archive, False)] if settings.archive else []
    for url, is_monster in places:
        # A mistyped path must not make a new, empty store.
        if url_scheme(url) == "sqlite":
            open_store(url, settings.cluster, read_only=True).close()
        elif url_scheme(url) in SCHEMES:
            open_archive(url, settings.cluster).require()
        chosen = replace(settings, store=url, sink=replace(settings.sink, monster=is_monster))
        with closing(choose_target(chosen)) as target:
            target.open()
            changed = ", ".join(f"{count:,} in {table}" for table, count in target.forget(user.strip()).items())
        told = f"rows changed: {changed}" if changed else f"it had nothing of {user} in cluster {settings.cluster}"
        click.echo(printable(f"{redact(url)}: {told}."))
