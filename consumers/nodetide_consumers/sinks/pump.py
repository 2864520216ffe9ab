"""The sink's loop: read, store, and only then commit."""

import logging
import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Self

from nodetide_consumers.sinks.batches import BatchBuilder
from nodetide_consumers.sinks.lag import Lag
from nodetide_consumers.sinks.rejections import TooManyRejected
from nodetide_consumers.sinks.topic_watch import TopicWatch
from nodetide_consumers.sinks.writer import Offsets, Writer
from nodetide_consumers.store.positions import StoreWentBack
from nodetide_runtime.transport import GroupReader, Message

log = logging.getLogger(__name__)

_BATCH_EVERY_S = 1.0
_POLL_S = 0.25
_MESSAGES_AT_ONCE = 500
# Pausing throws away what has been fetched, so a write that is merely slow is waited for.
_PAUSE_AFTER_S = 2.0
_FINISH_S = 2.5
_LEAVE_S = 1.5


class Pump:
    """Gathers the next batch while the last is being written.

    Messages are stored in the order in which they were read, even if their partition goes to another sink meanwhile.
    So any offset behind a stored batch is safe to commit, and the next owner at worst writes duplicates, which change
    nothing.
    """

    def __init__(self, reader: GroupReader, builder: BatchBuilder, writer: Writer, watch: TopicWatch) -> None:
        self._reader, self._builder, self._writer, self._watch = reader, builder, writer, watch
        self._writing: list[Future[Offsets]] = []
        self._writing_since: int | None = None
        self._undecoded: deque[Message] = deque()
        self._lag = Lag(reader)
        self._submitted_at = 0.0
        self._partitions = 0
        self.ends: Offsets = {}
        """How long each of its partitions was when the topics were last found to be the same."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Store what has been read, if the sink is merely stopping, and leave the group."""
        if error is None:
            with suppress(StoreWentBack):  # the next start finds that too
                self._finish()
        elif isinstance(error, TooManyRejected):
            # Otherwise each restart would set aside as many again, and drain the topic after all.
            self._reader.mark_done(error.first_offsets)
        self._reader.close(_LEAVE_S)

    @property
    def lag_seconds(self) -> float:
        undecoded = self._undecoded[0].appended if self._undecoded else None
        held = self._writing_since if self._writing else None, self._builder.batch.oldest, undecoded
        return self._lag.seconds(since for since in held if since is not None)

    def turn(self) -> None:
        if self._writer.failure:
            raise self._writer.failure
        batch, since_submit = self._builder.batch, time.monotonic() - self._submitted_at
        self._commit_stored()
        # Even an empty batch is submitted, since that is how an idle sink notices a restore.
        if not self._writing and (batch.is_full or since_submit >= _BATCH_EVERY_S):
            self._check_topics()
            self._submit()
        elif batch.is_full and since_submit < _PAUSE_AFTER_S:
            wait(self._writing, _POLL_S)
        else:
            self._reader.set_paused(batch.is_full)
            if batch.is_full or not self._undecoded:  # a paused reader gives nothing, but must still be called
                messages = self._reader.read(_POLL_S, _MESSAGES_AT_ONCE)
                self._lag.note_read(messages)
                self._undecoded += messages
            while self._undecoded and not batch.is_full:
                self._builder.add(self._undecoded.popleft())
            if since_submit >= _PAUSE_AFTER_S:
                self._check_topics()
        if (partitions := len(self._reader.assigned)) not in (0, self._partitions):
            log.info("reading %d partitions", partitions)
        self._partitions = partitions

    def _check_topics(self) -> None:
        ends = {key: end for key in self._reader.assigned if (end := self._reader.known_end(key)) is not None}
        if self._watch.check():
            self.ends |= ends

    def _submit(self) -> None:
        self._writing_since = self._builder.batch.oldest
        self._writing.append(self._writer.submit(self._builder.take()))
        self._submitted_at = time.monotonic()

    def _commit_stored(self) -> None:
        while self._writing and self._writing[0].done():
            self._reader.mark_done(self._writing.pop(0).result())
        self._reader.commit()

    def _finish(self) -> None:
        self._submit()
        self._writing.append(self._writer.flush())
        self._writer.finish(_FINISH_S)
        self._commit_stored()
