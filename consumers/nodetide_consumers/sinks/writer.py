"""The thread that uses the database, so that the consumer keeps its place in the group however long that takes."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from nodetide_consumers.sinks.batches import Batch
from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.store import DataRefused, StoreUnavailable
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received, Target
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_runtime.transport import Message

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 3.0
_LOG_EVERY_S = 60.0
_GAPS_LOGGED_AT_ONCE = 20


class _Stopped(Exception):
    """The sink was told to stop while the database was away."""


class Writer:
    def __init__(self, target: Target, rejecter: Rejecter, counts: Counts, stop: threading.Event) -> None:
        self._target = target
        self._rejecter = rejecter
        self._counts = counts
        self._stop = stop
        self._next_log = 0.0
        self._batches: queue.SimpleQueue[tuple[Batch, Future[bool]] | None] = queue.SimpleQueue()
        self.opened: Future[str] = Future()
        """Gives the target's id."""
        self.failure: BaseException | None = None
        # A call to a frozen database cannot be interrupted, and must not keep the process alive.
        self._thread = threading.Thread(target=self._run, name="sink-writer", daemon=True)
        self._thread.start()

    def submit(self, batch: Batch) -> Future[bool]:
        """Store a batch, for as long as it takes. The result says whether all that was rejected is safe in Kafka."""
        done: Future[bool] = Future()
        self._batches.put((batch, done))
        return done

    def finish(self, timeout: float) -> None:
        self._batches.put(None)
        self._thread.join(timeout)

    def _run(self) -> None:
        try:
            self.opened.set_result(self._persist(self._target.open))
            while self._store_next():
                if not self._stop.is_set():
                    self._maintain()
        except _Stopped:
            pass
        except BaseException as error:
            self.failure = error
        finally:
            self._target.close()

    def _store_next(self) -> bool:
        try:
            work = self._batches.get(timeout=1.0)
        except queue.Empty:
            return True
        if work is None:
            return False
        batch, done = work
        if batch.records:
            self._write(batch.records, batch.origins)
            self._counts.set_last_stored(batch.records[0].time)
        for message, reason in batch.unreadable:
            self._reject(message, reason)
        done.set_result(self._rejecter.flush(timeout=1.0))
        return True

    def _write(self, records: Sequence[Received], origins: Sequence[Message]) -> None:
        """Store what can be stored, halving the batch to find any record that the database will never take."""
        try:
            self._count(self._persist(lambda: self._target.write(records)))
        except DataRefused as refusal:
            if len(records) == 1:
                self._reject(origins[0], str(refusal))
            else:
                half = len(records) // 2
                self._write(records[:half], origins[:half])
                self._write(records[half:], origins[half:])

    def _reject(self, message: Message, reason: str) -> None:
        self._rejecter.reject(message, reason)
        self._counts.add("rejected_messages")

    def _count(self, written: Written) -> None:
        self._counts.add("samples", written.stored)
        self._counts.add("duplicate_samples", written.duplicates)
        self._counts.add("missing_samples", sum(gap.samples for gap in written.gaps))
        for gap in written.gaps[:_GAPS_LOGGED_AT_ONCE]:
            log.warning("gap: %d samples of node %r, epoch %r, never arrived", gap.samples, gap.node, gap.epoch)
        if others := written.gaps[_GAPS_LOGGED_AT_ONCE:]:
            log.warning(
                "gap: %d more samples of %d epochs; see agent_epochs", sum(g.samples for g in others), len(others)
            )

    def _persist(self, action: Callable[[], _Result]) -> _Result:
        delay = _FIRST_RETRY_S
        while True:
            try:
                result = action()
            except StoreUnavailable as error:
                self._counts.set_database_up(False)
                self._complain(f"{error}; paused, and still trying")
                if self._stop.wait(delay):
                    raise _Stopped from None
                delay = min(2 * delay, _LONGEST_RETRY_S)
            else:
                if delay > _FIRST_RETRY_S:
                    log.info("the database is back")
                    self._next_log = 0.0
                self._counts.set_database_up(True)
                return result

    def _maintain(self) -> None:
        try:
            self._target.maintain()
        except (StoreUnavailable, DataRefused) as error:
            self._complain(f"{error}; roll-ups and retention will be tried again")

    def _complain(self, problem: str) -> None:
        self._counts.add("write_errors")
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            log.warning("%s", problem)
