"""Keeps the compacted state topic equal to live state, for the keys that this replica owns."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.streams.starts import REQUEST_TIMEOUT_S, offset_range
from nodetide_runtime.transport.kafka.config import ErrorReporter, consumer_config, new_client, producer_config
from nodetide_schemas.codec import encode
from nodetide_schemas.state import GroupState, JobState, NodeState, StateMessage
from nodetide_schemas.topics import STATE, group_id

_UNKNOWN = 0
"""The digest of a key that is, or may be, in the topic with any value."""
# Further behind than this, nodes look silent that are not.
_MAX_LAG_S = 10.0
_READ_TIMEOUT_S = 30.0
_PRODUCER_TUNING = {
    "linger.ms": 50,
    "queue.buffering.max.kbytes": 16 * 1024,
    "delivery.report.only.error": True,
    # By then the key may be another replica's, whose value a late message would overwrite.
    "message.timeout.ms": 15_000,
}


class StatePublisher:
    """Sends what has changed since the last round, and a tombstone for what has gone."""

    def __init__(self, live: ServerState, stop: threading.Event) -> None:
        self._live, self._stop = live, stop
        self._settings, self._ownership = live.settings, live.feed.ownership
        self._topic = STATE.name(live.settings.cluster)
        self._report = ErrorReporter(live.settings.kafka.brokers or "")
        tuning = {**_PRODUCER_TUNING, "on_delivery": self._on_delivery, "error_cb": lambda _: None}
        self._producer = new_client(Producer, producer_config(live.settings.kafka, "serve", tuning))
        self._digests: dict[str, int] = {}
        self._generation = 0

    def run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            live, pause = self._live, 0.2
            if live.ready and live.feed.connected and live.feed.lag_seconds < _MAX_LAG_S and self._ownership.partitions:
                pause = self._settings.serve.state_interval
                try:
                    self._publish()
                except KafkaException as failure:
                    self._fail(failure.args[0])
        self._producer.flush(1.0)

    def _publish(self) -> None:
        owns, generation = self._ownership.owns, self._ownership.generation
        if generation != self._generation:
            # Only the topic knows what an earlier owner left there, and so which tombstones are due.
            self._digests = dict.fromkeys(filter(owns, self._keys_in_topic()), _UNKNOWN)
            self._generation = generation
        view, gone = self._live.view(), set(self._digests)
        self._live.keep_sums(view)
        for kind, name, record in _subjects(view):
            key = f"{kind}/{name}"
            if self._is_interrupted():
                return
            if owns(key):
                gone.discard(key)
                digest = hash(encode(record))
                if self._digests.get(key) != digest:
                    self._digests[key] = digest
                    self._send(key, encode(_message(self._settings.cluster, view.now, kind, name, record)))
        for key in gone:
            if self._is_interrupted():
                return
            del self._digests[key]
            self._send(key, None)
        while self._producer.flush(0.2) and not self._stop.is_set():
            pass

    def _is_interrupted(self) -> bool:
        return self._stop.is_set() or self._ownership.generation != self._generation

    def _send(self, key: str, value: bytes | None) -> None:
        while not self._stop.is_set():
            try:
                return self._producer.produce(self._topic, value, key)
            except BufferError:
                self._producer.poll(0.1)
            except KafkaException:
                self._digests[key] = _UNKNOWN
                raise

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._digests[(message.key() or b"").decode()] = _UNKNOWN
            self._fail(error)

    def _fail(self, error: KafkaError) -> None:
        self._live.state_errors += 1
        self._report(error)

    def _keys_in_topic(self) -> set[str]:
        tuning = {"enable.partition.eof": True, "fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 20}
        config = consumer_config(self._settings.kafka, "serve", group_id(self._settings.cluster, "serve"), tuning)
        keys: set[str] = set()
        with closing(new_client(Consumer, config)) as consumer:
            ends = self._ends_of_own_partitions(consumer)
            consumer.assign([TopicPartition(self._topic, number, 0) for number in ends])
            deadline = time.monotonic() + _READ_TIMEOUT_S
            while ends and not self._stop.is_set():
                for message in consumer.consume(1000, 0.1):
                    deadline = time.monotonic() + _READ_TIMEOUT_S
                    _note(message, keys, ends)
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return keys

    def _ends_of_own_partitions(self, consumer: Consumer) -> dict[int, int]:
        metadata = consumer.list_topics(self._topic, timeout=REQUEST_TIMEOUT_S).topics[self._topic]
        if metadata.error is not None:
            raise KafkaException(metadata.error)
        # With as many partitions as the samples topic, a key is in the partition by which it is owned.
        aligned = len(metadata.partitions) == self._ownership.partition_count
        numbers = self._ownership.partitions if aligned else metadata.partitions
        ranges = {number: offset_range(consumer, self._topic, number) for number in numbers}
        return {number: end for number, (first, end) in ranges.items() if first < end}


def _note(message: Message, keys: set[str], ends: dict[int, int]) -> None:
    """Apply one message to the keys that exist, and strike its partition off once it is read."""
    error, partition = message.error(), message.partition() or 0
    if error is None:
        key = (message.key() or b"").decode(errors="replace")
        if message.value() is None:
            keys.discard(key)
        else:
            keys.add(key)
    elif error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    if error is not None or (message.offset() or 0) + 1 >= ends.get(partition, 0):
        ends.pop(partition, None)


def _subjects(view: ClusterView) -> Iterator[tuple[str, str, NodeState | JobState | GroupState]]:
    yield from (("node", name, state) for name, state in view.node_states.items())
    for kind in ("user", "account", "queue"):
        yield from ((kind, name, state) for name, state in view.groups[kind].items())
    yield from (("job", job_id, state) for job_id, state in view.job_states.items())


def _message(cluster: str, now: int, kind: str, name: str, record: object) -> StateMessage:
    field = kind if kind in ("node", "job") else "group"
    return StateMessage(v=1, cluster=cluster, ts=now, kind=kind, name=name, **{field: record})  # type: ignore[arg-type]
