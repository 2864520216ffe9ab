"""The thread that uses the database, so that the consumer keeps its place in the group however long that takes."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from nodetide_consumers.sinks.batches import Batch
from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.sinks.rejections import Rejections, Unusable
from nodetide_consumers.store import DataRefused, StoreUnavailable
from nodetide_consumers.store.positions import Positions, StorePosition, StoreWentBack
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import BufferingTarget, PositionedTarget, Received, Target
from nodetide_runtime.transport import Message, Partition

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

Offsets = dict[Partition, int]

_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 3.0
_LOG_EVERY_S = 60.0
_GAPS_LOGGED_AT_ONCE = 20


class _Stopped(Exception):
    """The sink was told to stop while the database was away."""


class Writer:
    """Does each task in turn, for as long as it takes. A task's future raises StoreWentBack until the next `open`."""

    def __init__(self, target: Target, rejections: Rejections, counts: Counts, stop: threading.Event) -> None:
        self._target = target
        self._positioned = target if isinstance(target, PositionedTarget) else None
        self._buffering = target if isinstance(target, BufferingTarget) else None
        self._buffered: Offsets = {}
        """The offsets that may be committed once the target has stored what it holds."""
        self._rejections = rejections
        self._counts = counts
        self._stop = stop
        self._next_log = 0.0
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._went_back: StoreWentBack | None = None
        self._is_open = self._was_away = False
        self._upkeep_problem: str | None = None
        self._topic_ids: Mapping[str, str] = {}
        self._held_back: dict[Partition, StorePosition] = {}
        """The positions that were kept short of a rejected message, as they will be once it is safe."""
        self.failure: BaseException | None = None
        # A call to a frozen database cannot be interrupted, and must not keep the process alive.
        self._thread = threading.Thread(target=self._run, name="sink-writer", daemon=True)
        self._thread.start()

    @property
    def positions(self) -> Positions | None:
        """How far the target has got, or None if it leaves that to the consumer group."""
        return self._positioned.positions if self._positioned else None

    def open(self) -> Future[str]:
        """Open the target, or open it again. The result is its id."""
        return self._later(self._open)

    def follow(self, topic_ids: Mapping[str, str], inherited: Offsets) -> Future[Positions]:
        """Say which topics the next batches are from. The result is the positions in those that they have replaced."""
        return self._later(partial(self._follow, topic_ids, inherited))

    def submit(self, batch: Batch) -> Future[Offsets]:
        """Store a batch. The result is the offsets that may then be committed."""
        return self._later(partial(self._store, batch))

    def flush(self) -> Future[Offsets]:
        """Have a buffering target store what it holds."""
        return self._later(self._flush)

    def finish(self, timeout: float) -> None:
        self._tasks.put(None)
        self._thread.join(self._buffering.finish_s if self._buffering and timeout else timeout)

    def _later(self, task: Callable[[], _Result]) -> Future[_Result]:
        done: Future[_Result] = Future()
        self._tasks.put((task, done))
        return done

    def _run(self) -> None:
        try:
            while self._do_next():
                self._maintain()
        except _Stopped:
            pass
        except BaseException as error:
            self.failure = error
        finally:
            self._target.close()

    def _do_next(self) -> bool:
        try:
            work = self._tasks.get(timeout=1.0)
        except queue.Empty:
            return True
        if work is None:
            return False
        task, done = work
        try:
            done.set_result(task())
        except StoreWentBack as error:
            self._went_back, self._is_open = error, False
            done.set_exception(error)
        return True

    def _open(self) -> str:
        self._is_open = False
        store_id = self._persist(self._target.open)
        self._went_back, self._is_open = None, True
        return store_id

    def _follow(self, topic_ids: Mapping[str, str], inherited: Offsets) -> Positions:
        self._topic_ids, self._held_back, self._buffered = topic_ids, {}, {}
        return self._persist(partial(self._positioned.follow, topic_ids, inherited)) if self._positioned else {}

    def _store(self, batch: Batch) -> Offsets:
        if self._went_back:
            raise self._went_back  # storing this batch would leave a hole where the last one was
        while not self._rejections.has_room():
            self._complain("too many messages wait for the rejected topic; paused until it takes them")
            if self._stop.wait(_FIRST_RETRY_S):
                raise _Stopped
        reached = self._held_back | {
            key: StorePosition(self._topic_ids[key[0]], offset + 1, batch.offsets[key], appended)
            for key, (offset, appended) in batch.last_read.items()
        }
        self._rejections.set_aside(batch.unreadable, batch.messages)
        try:
            self._write(batch.records, self._short_of_rejected(reached))
        except DataRefused:
            self._rejections.set_aside(self._write_all_but_refused(batch.records, batch.origins), 0)
            self._write([], self._short_of_rejected(reached))
        if batch.records:
            self._counts.set_last_stored(batch.records[0].time)
        self._held_back = {key: at for key, at in reached.items() if key in self._rejections.unsafe}
        return self._stored_of({key: at.resume_offset for key, at in self._short_of_rejected(reached).items()})

    def _flush(self) -> Offsets:
        if self._buffering and not self._went_back:
            self._count(self._persist(self._buffering.flush))
        return self._stored_of({})

    def _stored_of(self, offsets: Offsets) -> Offsets:
        if not self._buffering:
            return offsets
        self._buffered |= offsets
        stored = self._buffering.positions
        return {key: min(offset, stored[key].resume_offset) for key, offset in self._buffered.items() if key in stored}

    def _short_of_rejected(self, reached: Positions) -> Positions:
        """A rejected message must be read again after a restart, until the rejected topic has it."""
        unsafe = self._rejections.unsafe
        return {
            key: at._replace(resume_offset=min(at.resume_offset, unsafe[key])) if key in unsafe else at
            for key, at in reached.items()
        }

    def _write(self, records: Sequence[Received], reached: Positions) -> None:
        if self._positioned:
            self._count(self._persist(partial(self._positioned.write, records, reached)))
        elif records:
            self._count(self._persist(partial(self._target.write, records)))

    def _write_all_but_refused(self, records: Sequence[Received], origins: Sequence[Message]) -> list[Unusable]:
        """Store what can be stored, halving the batch to find any record that the database will never take."""
        try:
            self._write(records, {})
        except DataRefused as refusal:
            if len(records) == 1:
                return [(origins[0], str(refusal))]
            halves = slice(len(records) // 2), slice(len(records) // 2, None)
            return [each for half in halves for each in self._write_all_but_refused(records[half], origins[half])]
        return []

    def _count(self, written: Written) -> None:
        self._counts.add("samples", written.stored)
        self._counts.add("duplicate_samples", written.duplicates)
        self._counts.add("rejected_messages", written.refused)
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
                self._maintain()  # if the disk is full, retention is what frees it
                if self._stop.wait(delay):
                    raise _Stopped from None
                delay = min(2 * delay, _LONGEST_RETRY_S)
            else:
                if delay > _FIRST_RETRY_S:
                    log.info("the database is back")
                    self._next_log, self._was_away = 0.0, True
                self._counts.set_database_up(True)
                return result

    def _maintain(self) -> None:
        if not self._is_open or self._stop.is_set():
            return
        problem = self._target.maintain(after_outage=self._was_away)
        if problem and (problem != self._upkeep_problem or time.monotonic() >= self._next_log):
            self._complain(f"{problem}; it will be tried again")
        elif self._upkeep_problem and not problem:
            log.info("roll-ups and retention work again")
        self._upkeep_problem, self._was_away = problem, False
        self._counts.set_upkeep_up(problem is None)

    def _complain(self, problem: str) -> None:
        self._counts.add("write_errors")
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            log.warning("%s", problem)
