"""The sink: read, store, and only then commit."""

import gc
import logging
import threading
import time
from concurrent.futures import Future, wait

from nodetide_consumers.sinks.batches import Batch, BatchBuilder, Partition
from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.sinks.reader import GroupReader
from nodetide_consumers.sinks.registry import choose_target
from nodetide_consumers.sinks.writer import Writer
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_runtime.health import HealthServer
from nodetide_runtime.secrets import redact
from nodetide_runtime.transport.kafka.config import client_config
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import group_id

log = logging.getLogger(__name__)

_BATCH_EVERY_S = 1.0
_POLL_S = 0.25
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
    client_config(settings.kafka, "sink")  # a mistake here should show before any table is made
    with HealthServer(settings, "sink") as health:
        counts = Counts(health)
        writer = Writer(target, Rejecter(settings, "sink"), counts, stop)
        try:
            while not wait([writer.opened], _POLL_S).done:
                health.beat()
                if writer.failure:
                    raise writer.failure
                if stop.is_set():
                    return
            group = sink_group(settings.cluster, writer.opened.result())
            log.info("storing cluster %s in %s, as group %s", settings.cluster, redact(settings.store or ""), group)
            pump = _Pump(GroupReader(settings, group, target.topics, counts), BatchBuilder(settings.cluster), writer)
            try:
                while not stop.is_set():
                    health.beat()
                    pump.turn()
            finally:
                pump.finish()
        finally:
            writer.finish(0)


class _Pump:
    """Gathers the next batch while the last is being written."""

    def __init__(self, reader: GroupReader, gatherer: BatchBuilder, writer: Writer) -> None:
        self._reader = reader
        self._gatherer = gatherer
        self._writer = writer
        self._writing: list[tuple[Batch, Future[bool]]] = []
        self._submitted_at = 0.0
        self._held: dict[Partition, int] = {}
        """Offsets behind stored batches, which wait until their rejected messages are safe too."""

    def turn(self) -> None:
        if self._writer.failure:
            raise self._writer.failure
        batch, since_submit = self._gatherer.batch, time.monotonic() - self._submitted_at
        self._commit_stored()
        if not self._writing and (batch.is_full or (since_submit >= _BATCH_EVERY_S and (batch.offsets or self._held))):
            self._submit()
        elif batch.is_full and since_submit < _PAUSE_AFTER_S:
            wait([done for _, done in self._writing], _POLL_S)
        else:
            self._reader.set_paused(batch.is_full)
            for message, partition, offset in self._reader.read(_POLL_S):
                self._gatherer.add(message, partition, offset)

    def _submit(self) -> None:
        batch = self._gatherer.take()
        self._writing.append((batch, self._writer.submit(batch)))
        self._submitted_at = time.monotonic()

    def _commit_stored(self) -> None:
        while self._writing and self._writing[0][1].done():
            batch, done = self._writing.pop(0)
            self._held |= batch.offsets
            if done.result():
                self._reader.mark_stored(self._held)
                self._held = {}
        self._reader.commit()

    def finish(self) -> None:
        self._submit()
        self._writer.finish(_FINISH_S)
        self._commit_stored()
        self._reader.close(_LEAVE_S)
