"""The sink: finds where its store and the stream stand, and copies until they part ways. Then it begins again."""

import logging
import sys
import threading
import time
from collections.abc import Container, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from nodetide_consumers.sinks.batches import BatchBuilder
from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.sinks.pump import Pump
from nodetide_consumers.sinks.registry import choose_target
from nodetide_consumers.sinks.rejections import Rejections
from nodetide_consumers.sinks.topic_watch import TopicsChanged, TopicWatch
from nodetide_consumers.sinks.writer import Offsets, Writer
from nodetide_consumers.store.positions import Positions, StoreDeleted, StoreWentBack
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_consumers.wording import utc_time
from nodetide_runtime.garbage import collect_seldom
from nodetide_runtime.health import HealthServer
from nodetide_runtime.secrets import redact
from nodetide_runtime.transport import Partition, transport_for
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import group_id

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_POLL_S = 0.25
# A restore often begins by dropping the database. New tables made at once would be in its way.
_WAIT_FOR_RESTORE_S = 5.0


def sink_group(cluster: str, store_id: str) -> str:
    """Name the consumer group of one store's sinks."""
    return group_id(cluster, f"sink.{store_id}")


def run_sink(settings: Settings, stop: threading.Event) -> None:
    """Copy the cluster's topics to `settings.store` until `stop` is set."""
    # A snapshot is a list or two for every job, and by default decoding one sets off hundreds of collections.
    collect_seldom()
    # After each call to the database, the writer waits this long for a thread that is decoding or rolling up.
    sys.setswitchinterval(0.001)
    health = HealthServer(settings, "sink")
    sink = _Sink(settings, health, stop)
    try:
        with health:
            sink.run()
    finally:
        sink.close()


class _Stopped(Exception):
    """The sink was told to stop before it began to read."""


class _Sink:
    def __init__(self, settings: Settings, health: HealthServer, stop: threading.Event) -> None:
        self._settings, self._health, self._stop = settings, health, stop
        target = choose_target(settings)
        self._topics = target.topics
        self._transport = transport_for(settings, "sink")  # a mistake here should show before any table is made
        self._counts = Counts(health)
        rejections = Rejections(Rejecter(self._transport, "sink"), self._counts, settings.sink.max_rejected_share)
        self._writer = Writer(target, rejections, self._counts, stop)
        self._last_ends: Mapping[Partition, int] = {}
        """How long the partitions were when they were last seen."""

    def run(self) -> None:
        while not self._stop.is_set():
            try:
                self._copy()
            except _Stopped:
                return
            except TopicsChanged as change:
                log.info("%s; starting again", change)
            except StoreDeleted as error:
                log.warning("%s. Unless a backup is restored now, a new one is filled with what the topics hold", error)
                self._counts.set_database_up(False)
                self._counts.add("rewinds")
                self._stop.wait(_WAIT_FOR_RESTORE_S)
            except StoreWentBack as error:
                log.warning("%s; starting again from what it holds", error)

    def close(self) -> None:
        self._writer.finish(0)

    def _copy(self) -> None:
        settings = self._settings
        group = sink_group(settings.cluster, self._await(self._writer.open()))
        log.info("storing cluster %s in %s, as group %s", settings.cluster, redact(settings.store or ""), group)
        with TopicWatch(self._transport, group, self._topics) as watch:
            while (start := watch.look(with_offsets=self._writer.positions is not None)) is None:
                self._check()
            replaced = self._await(self._writer.follow(start.topic_ids, start.inherited))
            self._report_replaced(replaced)
            self._report_rewind({key: offset for key, offset in start.committed.items() if key not in replaced})
            reader = self._transport.group_reader(group, start.topics, busy=True)
            if self._writer.positions is not None:
                reader.own_start = self._own_start
            # Compaction leaves holes in the offsets, so there a hole is no loss.
            complete = {topic.name(settings.cluster) for topic in self._topics if not topic.is_compacted}
            reader.on_missing = partial(self._report_expired, complete)
            with Pump(reader, BatchBuilder(settings.cluster), self._writer, watch) as pump:
                self._last_ends, lag_due = pump.ends, 0.0
                while not self._stop.is_set():
                    self._health.beat()
                    pump.turn()
                    if time.monotonic() >= lag_due:
                        lag_due = time.monotonic() + _POLL_S
                        self._counts.set_lag(pump.lag_seconds)

    def _await(self, task: Future[_Result]) -> _Result:
        while not wait([task], _POLL_S).done:
            self._check()
        return task.result()

    def _check(self) -> None:
        self._health.beat()
        if self._writer.failure:
            raise self._writer.failure
        if self._stop.is_set():
            raise _Stopped

    def _own_start(self, partition: Partition) -> range | None:
        at = (self._writer.positions or {}).get(partition)
        return at and range(at.resume_offset, at.next_offset)

    def _report_rewind(self, committed: Offsets) -> None:
        """Offsets are committed after their rows, so the store is behind its group only if it has lost rows."""
        stored = {key: at.next_offset for key, at in (self._writer.positions or {}).items()}
        if lacking := sum(max(0, offset - stored.get(key, 0)) for key, offset in committed.items()):
            self._counts.add("rewinds")
            log.warning("the store lacks %d messages that were written to it; going back for them", lacking)

    def _report_replaced(self, replaced: Positions) -> None:
        for topic in sorted({topic for topic, _ in replaced}):
            held = {key: at for key, at in replaced.items() if key[0] == topic}
            ends = {key: end for key, end in self._last_ends.items() if key[0] == topic}
            unread = sum(max(0, end - (held[key].next_offset if key in held else 0)) for key, end in ends.items())
            newest = max(at.appended for at in held.values())
            until = f" up to {utc_time(newest)}" if newest else ""
            self._counts.add("recreated_topics")
            self._counts.add("expired_messages", unread)
            log.warning(
                "topic %s was deleted and made anew, and is read from its start."
                " The store has the old one's messages%s. Any others are lost, and %d are known to be",
                *(topic, until, unread),
            )

    def _report_expired(self, topics: Container[str], partition: Partition, missing: int) -> None:
        if partition[0] in topics:
            self._counts.add("expired_messages", missing)
            log.warning("retention removed %d messages of %s[%d] before this sink read them", missing, *partition)
