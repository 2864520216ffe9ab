"""Follows every partition of some topics, outside any group, through outages and as the topics grow."""

import logging
import time
from collections.abc import Sequence

from nodetide_consumers.streams.clock import BrokerClock
from nodetide_consumers.streams.starts import last_whole_snapshot
from nodetide_runtime.transport import Cause, ErrorLog, Message, Partition, Transport, TransportError
from nodetide_schemas.topics import SAMPLES, SCHEDULER, Topic

log = logging.getLogger(__name__)

# So few that they are still in the CPU's cache when they are decoded.
_BATCH = 250
# The role's loop stands still while a request waits.
_REQUEST_PATIENCE_S = 2.0
_SEARCH_PATIENCE_S = 4.0
_RETRY_AFTER_S = 1.0
_REFRESH_AFTER_S = 10.0


class TopicFollower:
    """Starts samples at `since`, and other topics at their beginning.

    Snapshots start at the last whole one: with `replay` the last before `since`, and otherwise the last of all.
    """

    def __init__(
        self,
        transport: Transport,
        group: str,
        topics: Sequence[Topic],
        clock: BrokerClock,
        since: int,
        replay: bool,
        optional: Sequence[Topic] = (),
    ) -> None:
        self._transport, self._group, self._topics = transport, group, topics
        self._since, self._replay = since, replay
        self._clock = clock
        self._optional = {topic.name(transport.cluster) for topic in optional}
        self.excused: set[str] = set()
        """The optional topics that have been found missing or denied, which nothing should wait for."""
        self._log_error = ErrorLog()
        self._next_refresh = 0.0
        self.reader = transport.reader(group, busy=True, patience=_REQUEST_PATIENCE_S, on_error=self._on_error)
        self.partition_counts: dict[str, int] = {}
        self.connected = False
        self.errors = 0

    @property
    def has_all_topics(self) -> bool:
        return len(self.excused.union(self.partition_counts)) == len(self._topics)

    def read(self, timeout: float) -> list[Message]:
        if time.monotonic() >= self._next_refresh:
            self._refresh()
        positions = self.reader.positions.values()
        before = [position.appended for position in positions]
        messages = self.reader.read(timeout, _BATCH)
        # Only the newest message of a partition tells the broker's time.
        fresh = [at.appended for at, was in zip(positions, before, strict=True) if at.appended != was and not at.behind]
        if fresh:
            self._clock.observe(max(fresh))
        return messages

    def _refresh(self) -> None:
        """Find new topics and partitions, which also shows whether the brokers answer."""
        try:
            for topic in self._topics:
                self._follow(topic)
            self.connected = True
        except TransportError as error:
            self.connected = False
            self._on_error(error)
        self._next_refresh = time.monotonic() + (_REFRESH_AFTER_S if self.connected else _RETRY_AFTER_S)

    def _follow(self, topic: Topic) -> None:
        name = topic.name(self._transport.cluster)
        try:
            partitions = self.reader.partitions(topic)
        except TransportError as error:
            if name not in self._optional or error.cause not in (Cause.NO_TOPIC, Cause.DENIED):
                raise
            if name not in self.excused:
                log.warning("going on without the %s topic: %s", topic.suffix, error)
            self.excused.add(name)
            return
        new = [partition for partition in partitions if partition not in self.reader.positions]
        self.reader.start({partition: self._first_span(topic, partition) for partition in new})
        self.partition_counts[name] = len(partitions)

    def _first_span(self, topic: Topic, partition: Partition) -> range:
        if topic == SAMPLES:
            return self.reader.span_since(partition, self._since)
        span = self.reader.span(partition)
        if topic != SCHEDULER or not span:
            return span
        before = self.reader.span_since(partition, self._since).start if self._replay else span.stop
        with self._transport.reader(self._group, patience=_SEARCH_PATIENCE_S, on_error=self._on_error) as searcher:
            return range(last_whole_snapshot(searcher, partition, range(span.start, before)), span.stop)

    def _on_error(self, error: TransportError) -> None:
        self.errors += 1
        self._log_error(error)
        if error.cause is Cause.DENIED:
            # A topic may be listed and still not be readable, and the error does not say which one it is.
            self.excused |= self._optional & self.partition_counts.keys()
        if error.cause is Cause.DISCONNECTED:
            self.connected = False
            self._next_refresh = min(self._next_refresh, time.monotonic() + _RETRY_AFTER_S)
