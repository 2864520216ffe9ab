"""A sink's member of its consumer group.

Every message that it hands over is stored, even if its partition is revoked meanwhile. So any offset behind a stored
batch is safe to commit, and the next owner at worst writes duplicates, which change nothing.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from nodetide_consumers.sinks.batches import Partition
from nodetide_consumers.sinks.counts import Counts
from nodetide_runtime.transport.kafka.config import ErrorReporter, consumer_config, explain_error, new_client
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import Topic

log = logging.getLogger(__name__)

_MESSAGES_AT_ONCE = 500


class GroupReader:
    def __init__(self, settings: Settings, group: str, topics: Sequence[Topic], counts: Counts) -> None:
        self._brokers = settings.kafka.brokers or ""
        self._counts = counts
        self._report = ErrorReporter(self._brokers)
        self._names = [topic.name(settings.cluster) for topic in topics]
        # Compaction leaves holes in the offsets, so there a hole is no loss.
        self._compacted = {t.name(settings.cluster) for t in topics if "compact" in t.config.get("cleanup.policy", "")}
        self._owned: set[Partition] = set()
        self._expected: dict[Partition, int] = {}
        self._stored: dict[Partition, int] = {}
        self._commit_due = False
        self._paused: bool | None = False
        overrides = {
            "on_commit": self._on_commit,
            "topic.metadata.refresh.interval.ms": 5000,  # how soon topics are found that were not there at the start
            # A few fetches a second. By default the broker answers one for nearly every sample.
            "fetch.min.bytes": 512 * 1024,
            "fetch.wait.max.ms": 200,
            "fetch.queue.backoff.ms": 50,
            "queued.max.messages.kbytes": 32 * 1024,
        }
        self._consumer = new_client(Consumer, consumer_config(settings.kafka, "sink", group, overrides))
        if settings.kafka.embedded:
            # That broker makes a topic when asked about it, and never assigns one made after the group formed.
            for name in self._names:
                with suppress(KafkaException):
                    self._consumer.list_topics(name, timeout=1)
        self._consumer.subscribe(self._names, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def read(self, timeout: float) -> Iterator[tuple[Message, Partition, int]]:
        for message in self._consumer.consume(_MESSAGES_AT_ONCE, timeout):
            if (error := message.error()) is not None:
                if error.fatal():
                    raise NodetideError(explain_error(error, self._brokers))
                self._report(error)
                continue
            partition, offset = (message.topic() or "", message.partition() or 0), message.offset() or 0
            if (skipped := offset - self._expected.get(partition, offset)) > 0:
                self._count_expired(partition, skipped)
            self._expected[partition] = offset + 1
            yield message, partition, offset

    def _count_expired(self, partition: Partition, skipped: int) -> None:
        if partition[0] not in self._compacted:
            self._counts.add("expired_messages", skipped)
            log.warning("retention removed %d messages of %s[%d] before this sink read them", skipped, *partition)

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            (self._consumer.pause if paused else self._consumer.resume)(self._consumer.assignment())

    def mark_stored(self, offsets: dict[Partition, int]) -> None:
        self._stored |= {partition: offset for partition, offset in offsets.items() if partition in self._owned}
        self._commit_due = True

    def commit(self) -> None:
        """Send the stored offsets, if Kafka lacks any. It does not wait, so a frozen broker holds nothing up."""
        if self._commit_due and self._stored:
            self._commit_due = False
            offsets = [TopicPartition(*partition, offset) for partition, offset in self._stored.items()]
            try:
                self._consumer.commit(offsets=offsets, asynchronous=True)
            except KafkaException as failure:
                self._on_commit(failure.args[0], offsets)

    def _on_commit(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        if error is not None:
            self._commit_due = True
            if "AUTHORIZATION" in error.name():
                self._report(error)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned |= {(p.topic, p.partition) for p in partitions}
        self._paused = None  # a partition that comes back is as it was left, which may be paused
        if partitions:
            with suppress(KafkaException):  # without them, gaps in the nodes' sequences still show what expired
                asked = [TopicPartition(p.topic, p.partition) for p in partitions]
                self._expected |= {
                    (p.topic, p.partition): p.offset for p in consumer.committed(asked, timeout=3) if p.offset >= 0
                }
            log.info("reading %d partitions", len(self._owned))

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in ((p.topic, p.partition) for p in partitions):
            self._owned.discard(partition)
            self._expected.pop(partition, None)
            self._stored.pop(partition, None)
        if self._owned:
            log.info("reading %d partitions", len(self._owned))

    def close(self, timeout: float) -> None:
        """Commit and leave the group, but do not wait long for a broker that is away."""
        self.commit()
        leaving = threading.Thread(target=self._consumer.close, name="sink-close", daemon=True)
        leaving.start()
        leaving.join(timeout)
