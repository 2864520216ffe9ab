"""The agent's connection to Kafka.

Left alone, librdkafka reconnects twice a second and holds messages for minutes while their stated age goes stale.
So here a message gets a few seconds before it goes back to the spool, and a producer that has lost its brokers is
thrown away. Each later one tries a single address, which makes one retry one connection.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, Producer

from nodetide_agent.node.delivery.entry import SpoolEntry
from nodetide_agent.node.delivery.retry import RetrySchedule
from nodetide_runtime.transport.kafka.config import ErrorReporter, new_client, producer_config
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES

log = logging.getLogger(__name__)

_GIVE_UP_AFTER_S = 20.0
_ADDRESSES_AT_START = 3
_PRODUCER = {
    "acks": "all",
    # Storing is idempotent, so brokers need not keep a producer's state for every node.
    "enable.idempotence": False,
    "linger.ms": 0,
    "message.timeout.ms": 5000,
    "message.max.bytes": MAX_MESSAGE_BYTES + 2000,  # it counts the key and the framing too
    "batch.size": 65_536,
    "queue.buffering.max.kbytes": 4096,
    "reconnect.backoff.ms": 30_000,
    "reconnect.backoff.max.ms": 30_000,
    "metadata.recovery.strategy": "none",
    "topic.metadata.propagation.max.ms": 2000,
    "enable.metrics.push": False,
}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
# These leave the producer worth keeping: a leader may be moving, or a connection may be slow to open.
_MAY_PASS = (KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError._QUEUE_FULL)

Result = tuple[SpoolEntry, KafkaError | None]


def can_never_be_sent(error: KafkaError) -> bool:
    return error.code() in _TOO_LARGE


class _Connection:
    """One producer. Its callbacks only append to queues, so any thread may poll it."""

    def __init__(self, settings: Settings, brokers: str) -> None:
        self.errors: deque[KafkaError] = deque()
        self.results: deque[Result] = deque()
        self.sent: set[SpoolEntry] = set()
        self.failing_since: float | None = None
        self.has_delivered = False
        overrides = {**_PRODUCER, "bootstrap.servers": brokers, "error_cb": self.errors.append}
        self.producer = new_client(Producer, producer_config(settings.kafka, "agent", overrides))


class Connection:
    """Blocks only when given a timeout. Every entry that `send` takes comes back from `results` once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topic = SAMPLES.name(settings.cluster)
        brokers = settings.kafka.brokers or ""
        self._report = ErrorReporter(brokers)
        self._addresses = deque(brokers.replace(",", " ").split())
        self._addresses.rotate(os.urandom(1)[0])
        self._retries = RetrySchedule()
        self._retry_at = 0.0
        self._troubled = False
        self._closing = threading.Lock()
        first = list(self._addresses)[:_ADDRESSES_AT_START]
        self._connection: _Connection | None = _Connection(settings, ",".join(first))
        self._retries.attempted(time.monotonic(), len(first))
        self.healthy = False
        """Kafka acknowledged the latest message."""

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def send(self, entry: SpoolEntry, message: bytes) -> None:
        assert self._connection is not None
        results = self._connection.results
        self._connection.sent.add(entry)
        try:
            self._connection.producer.produce(
                self._topic, message, entry.key, on_delivery=lambda error, _: results.append((entry, error))
            )
        except BufferError:
            results.append((entry, KafkaError(KafkaError._QUEUE_FULL)))
        except KafkaException as error:
            results.append((entry, error.args[0]))

    def send_aside(self, entry: SpoolEntry, message: bytes) -> None:
        """Try once, from another thread, and on success only set `entry.delivered`."""

        def mark(error: KafkaError | None, _: object) -> None:
            entry.delivered = error is None

        with self._closing:
            if self._connection is None:
                return
            self._connection.producer.poll(0)
            try:
                self._connection.producer.produce(self._topic, message, entry.key, on_delivery=mark)
            except (BufferError, KafkaException) as error:
                log.debug("cannot send a sample past the spool: %s", error)

    def results(self) -> Iterator[Result]:
        """Yield each finished send with its error, if any. Also close or reopen the link when that is due."""
        connection = self._connection
        if connection is None:
            self._reopen_when_due()
            return
        connection.producer.poll(0)
        broken = False
        while connection.errors:
            problem = connection.errors.popleft()
            self._report(problem)
            broken |= problem.code() == KafkaError._ALL_BROKERS_DOWN or problem.fatal()
        while connection.results:
            entry, error = connection.results.popleft()
            connection.sent.discard(entry)
            broken |= self._judge(connection, error)
            yield entry, error
        if broken:
            yield from ((entry, KafkaError(KafkaError._TRANSPORT)) for entry in connection.sent)
            self._give_up(connection)

    def wait(self, timeout: float) -> None:
        if self._connection:
            self._connection.producer.flush(timeout)

    def close(self, patience: float = 0.0) -> None:
        self.healthy = False
        with self._closing:
            connection, self._connection = self._connection, None
        if connection:
            connection.producer.purge(blocking=False)
            # Closing a producer waits for its threads, one of which may be stuck in a name lookup.
            closer = threading.Thread(target=connection.producer.close, name="nodetide-close", daemon=True)
            closer.start()
            closer.join(patience)

    def _judge(self, connection: _Connection, error: KafkaError | None) -> bool:
        """Take note of one send's outcome, and return whether the connection is past saving."""
        if error is None:
            if self._troubled:
                log.info("delivering to Kafka at %s again", self._settings.kafka.brokers)
            self._troubled = False
            self.healthy = connection.has_delivered = True
            connection.failing_since = None
            self._retries.succeeded()
            return False
        if can_never_be_sent(error):
            log.warning("dropped a sample that is larger than Kafka accepts: raise the topic's max.message.bytes")
            return False
        self._report(error)
        self.healthy = False
        self._troubled = True
        now = time.monotonic()
        connection.failing_since = connection.failing_since or now
        return error.code() not in _MAY_PASS or now - connection.failing_since > _GIVE_UP_AFTER_S

    def _give_up(self, connection: _Connection) -> None:
        now = time.monotonic()
        if connection.has_delivered:
            self._retries.attempted(now, len(self._addresses))  # librdkafka has just tried each broker itself
        self._troubled = True
        self._retry_at = self._retries.after_failure(now)
        self.close()

    def _reopen_when_due(self) -> None:
        now = time.monotonic()
        if now < self._retry_at:
            return
        self._addresses.rotate()
        self._retries.attempted(now)
        try:
            # This reads the password and certificates again, so renewed ones need no restart.
            self._connection = _Connection(self._settings, self._addresses[0])
        except NodetideError as error:
            log.warning("%s; still trying", error)
            self._retry_at = self._retries.after_failure(now)
