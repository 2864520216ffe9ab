"""Chooses between the store and the server, for the commands that can ask either."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from nodetide._store import store_of
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.client.past import ServedPast, StoredPast
from nodetide_schemas.settings import Settings


@contextmanager
def open_past(settings: Settings, store: str | None, server: str | None) -> Iterator[StoredPast | ServedPast]:
    """`store` and `server` are the flags. With neither, the settings' store is used if they have one."""
    if store and server:
        raise click.UsageError("give --store or --server, but not both")
    if server or (settings.server and not settings.store):
        with ApiClient(settings) as client:
            yield ServedPast(client)
    else:
        with store_of(settings, read_only=True) as history:
            yield StoredPast(history, settings.report)
