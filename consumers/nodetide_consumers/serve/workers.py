"""Threads that make answers, behind a bounded queue. Work that nobody waits for any longer is dropped."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Generic, TypeVar

from aiohttp import web

from nodetide_consumers.serve.stores import Stores

T = TypeVar("T")

_RETRY_AFTER_S = 2
_INTERRUPT_EVERY_S = 0.05


class Workers:
    """Call it only from the event loop. With `stores`, an abandoned answer's query is stopped in the database too."""

    def __init__(self, name: str, threads: int, queue: int, stores: Stores | None = None) -> None:
        self._name = name
        self._executor = ThreadPoolExecutor(threads, name)
        self._places = threading.Semaphore(threads + queue)
        self._stores = stores

    async def run(self, pieces: Callable[[], Generator[T, None, None]]) -> AsyncGenerator[T, None]:
        """Run a generator in one thread, at most a piece ahead of the caller. Closing this abandons it."""
        if not self._places.acquire(blocking=False):
            busy = f"the server is busy: its queue for {self._name} requests is full. Try again in a few seconds"
            raise web.HTTPServiceUnavailable(text=busy, headers={"Retry-After": str(_RETRY_AFTER_S)})
        work = _Work(pieces, self._stores)
        future = self._executor.submit(work.run)
        future.add_done_callback(lambda _: self._places.release())
        future.add_done_callback(work.hand_over)
        try:
            while not isinstance(piece := await work.made.get(), Future):
                yield piece
                work.may_go_on.release()
            future.result()
        finally:
            if not future.cancel() and not future.done():
                work.abandon()

    def shut_down(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class _Work(Generic[T]):
    def __init__(self, pieces: Callable[[], Generator[T, None, None]], stores: Stores | None) -> None:
        self._pieces = pieces
        self._stores = stores
        self._loop = asyncio.get_running_loop()
        self.made: asyncio.Queue[T | Future[None]] = asyncio.Queue()
        """Each piece, and then the future that has ended."""
        self.may_go_on = threading.Semaphore(1)
        self._is_abandoned = False
        self._thread: int | None = None
        self._ended = threading.Event()
        self._ending = threading.Lock()

    def run(self) -> None:
        self._thread = threading.get_ident()
        try:
            with closing(self._pieces()) as pieces:
                for piece in pieces:
                    self.hand_over(piece)
                    self.may_go_on.acquire()
                    if self._is_abandoned:
                        return
        finally:
            with self._ending:
                self._ended.set()
            if self._is_abandoned and self._stores:
                # A cancellation that is still on its way must not reach the next request's query.
                self._stores.disconnect()

    def hand_over(self, piece: T | Future[None]) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self.made.put_nowait, piece)

    def abandon(self) -> None:
        self._is_abandoned = True
        self.may_go_on.release()
        if self._stores:
            threading.Thread(target=self._interrupt, args=(self._stores,), name="interrupt", daemon=True).start()

    def _interrupt(self, stores: Stores) -> None:
        """An interruption between two queries does nothing, so it is repeated until the work ends."""
        while not self._ended.wait(_INTERRUPT_EVERY_S):
            with self._ending:
                if self._thread is not None and not self._ended.is_set():
                    stores.interrupt(self._thread)
