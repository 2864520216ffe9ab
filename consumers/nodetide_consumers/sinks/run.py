"""The sink: read, store, and only then commit."""

import gc
import logging
import threading
import time
from collections.abc import Container
from concurrent.futures import Future, wait
from functools import partial

from nodetide_consumers.sinks.batches import Batch, BatchBuilder
from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.sinks.registry import choose_target
from nodetide_consumers.sinks.writer import Writer
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_runtime.health import HealthServer
from nodetide_runtime.secrets import redact
from nodetide_runtime.transport import GroupReader, Partition, transport_for
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import group_id

log = logging.getLogger(__name__)

_BATCH_EVERY_S = 1.0
_POLL_S = 0.25
_MESSAGES_AT_ONCE = 500
# Pausing throws away what has been fetched, so a write that is merely slow is waited for.
_PAUSE_AFTER_S = 2.0
_FINISH_S = 2.5
_LEAVE_S = 1.5


def sink_group(cluster: str, store_id: str) -> str:
    """Name the consumer group of one store's sinks."""
    return group_id(cluster, f"sink.{store_id}")


def run_sink(settings: Settings, stop: threading.Event) -> None:
    """Copy the cluster's topics to `settings.store` until `stop` is set."""
    # A snapshot is a list or two for every job, and by default decoding one sets off hundreds of collections.
    gc.set_threshold(200_000)
    target = choose_target(settings)
    transport = transport_for(settings, "sink")  # a mistake here should show before any table is made
    with HealthServer(settings, "sink") as health:
        counts = Counts(health)
        writer = Writer(target, Rejecter(transport, "sink"), counts, stop)
        try:
            while not wait([writer.opened], _POLL_S).done:
                health.beat()
                if writer.failure:
                    raise writer.failure
                if stop.is_set():
                    return
            group = sink_group(settings.cluster, writer.opened.result())
            log.info("storing cluster %s in %s, as group %s", settings.cluster, redact(settings.store or ""), group)
            reader = transport.group_reader(group, target.topics, busy=True)
            # Compaction leaves holes in the offsets, so there a hole is no loss.
            complete = {topic.name(settings.cluster) for topic in target.topics if not topic.is_compacted}
            reader.on_missing = partial(_count_expired, counts, complete)
            pump = _Pump(reader, BatchBuilder(settings.cluster), writer)
            try:
                while not stop.is_set():
                    health.beat()
                    pump.turn()
            finally:
                pump.finish()
        finally:
            writer.finish(0)


def _count_expired(counts: Counts, topics: Container[str], partition: Partition, missing: int) -> None:
    if partition[0] in topics:
        counts.add("expired_messages", missing)
        log.warning("retention removed %d messages of %s[%d] before this sink read them", missing, *partition)


class _Pump:
    """Gathers the next batch while the last is being written.

    Every message that is read is stored, even if its partition goes to another sink meanwhile. So any offset behind a
    stored batch is safe to commit, and the next owner at worst writes duplicates, which change nothing.
    """

    def __init__(self, reader: GroupReader, builder: BatchBuilder, writer: Writer) -> None:
        self._reader = reader
        self._builder = builder
        self._writer = writer
        self._writing: list[tuple[Batch, Future[bool]]] = []
        self._submitted_at = 0.0
        self._partitions = 0
        self._held: dict[Partition, int] = {}
        """Offsets behind stored batches, which wait until their rejected messages are safe too."""

    def turn(self) -> None:
        if self._writer.failure:
            raise self._writer.failure
        batch, since_submit = self._builder.batch, time.monotonic() - self._submitted_at
        self._commit_stored()
        if not self._writing and (batch.is_full or (since_submit >= _BATCH_EVERY_S and (batch.offsets or self._held))):
            self._submit()
        elif batch.is_full and since_submit < _PAUSE_AFTER_S:
            wait([done for _, done in self._writing], _POLL_S)
        else:
            self._reader.set_paused(batch.is_full)
            for message in self._reader.read(_POLL_S, _MESSAGES_AT_ONCE):
                self._builder.add(message)
        if (partitions := len(self._reader.assigned)) not in (0, self._partitions):
            log.info("reading %d partitions", partitions)
        self._partitions = partitions

    def _submit(self) -> None:
        batch = self._builder.take()
        self._writing.append((batch, self._writer.submit(batch)))
        self._submitted_at = time.monotonic()

    def _commit_stored(self) -> None:
        while self._writing and self._writing[0][1].done():
            batch, done = self._writing.pop(0)
            self._held |= batch.offsets
            if done.result():
                self._reader.mark_done(self._held)
                self._held = {}
        self._reader.commit()

    def finish(self) -> None:
        self._submit()
        self._writer.finish(_FINISH_S)
        self._commit_stored()
        self._reader.close(_LEAVE_S)
