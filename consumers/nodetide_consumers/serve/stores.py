"""The server's read-only connections to the history store."""

import threading

from aiohttp import web

from nodetide_consumers.archive.opening import open_history
from nodetide_consumers.store import Store, StoreUnavailable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings


class Stores:
    """One connection for each worker thread, opened on first use: the sink may not have made the store yet."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_thread: dict[int, Store] = {}

    def get(self) -> Store:
        settings, thread = self._settings, threading.get_ident()
        if not settings.store:
            raise web.HTTPNotFound(text="this server has no history: start it with --store URL")
        if thread not in self._by_thread:
            try:
                self._by_thread[thread] = open_history(settings.store, settings, read_only=True)
            except NodetideError as error:
                raise StoreUnavailable(str(error)) from None
        return self._by_thread[thread]

    def interrupt(self, thread: int) -> None:
        if store := self._by_thread.get(thread):
            store.interrupt()

    def disconnect(self) -> None:
        """Close this thread's connection. Its next use connects again."""
        if store := self._by_thread.get(threading.get_ident()):
            store.close()

    def close(self) -> None:
        for store in list(self._by_thread.values()):
            store.close()
