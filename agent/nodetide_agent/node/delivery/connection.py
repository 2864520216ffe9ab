"""The agent's connection, which it makes and remakes with more care than other roles.

Left alone, librdkafka reconnects twice a second and holds messages for minutes while their stated age goes stale.
So here a message gets a few seconds before it goes back to the spool, and a producer that has lost its brokers is
thrown away. Each later one tries a single address, which makes one retry one connection.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from nodetide_agent.node.delivery.entry import SpoolEntry
from nodetide_agent.node.delivery.retry import RetrySchedule
from nodetide_runtime.transport import Cause, ErrorLog, Receipt, Transport, TransportError
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.topics import SAMPLES

log = logging.getLogger(__name__)

_GIVE_UP_AFTER_S = 20.0
_ADDRESSES_AT_START = 3

SendResult = tuple[SpoolEntry, TransportError | None]


class _Attempt:
    """One producer. Its callbacks only append to queues, so any thread may poll it."""

    def __init__(self, transport: Transport, addresses: Sequence[str]) -> None:
        self.errors: deque[TransportError] = deque()
        self.results: deque[SendResult] = deque()
        self.sent: set[SpoolEntry] = set()
        self.failing_since: float | None = None
        self.has_delivered = False
        self.producer = transport.agent_producer(addresses, self.errors.append)


class Connection:
    """Blocks only when given a timeout. Every entry that `send` takes comes back from `results` once."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._log_error = ErrorLog()
        self._addresses = deque(transport.addresses)
        self._addresses.rotate(os.urandom(1)[0])
        self._retries = RetrySchedule()
        self._retry_at = 0.0
        self._troubled = False
        self._closing = threading.Lock()
        first = list(self._addresses)[:_ADDRESSES_AT_START]
        self._attempt: _Attempt | None = _Attempt(transport, first)
        self._retries.attempted(time.monotonic(), len(first))
        self.healthy = False
        """The latest message was acknowledged."""

    @property
    def is_open(self) -> bool:
        return self._attempt is not None

    def send(self, entry: SpoolEntry, message: bytes) -> None:
        assert self._attempt is not None
        results = self._attempt.results
        self._attempt.sent.add(entry)

        def note(receipt: Receipt) -> None:
            results.append((entry, None if isinstance(receipt, int) else receipt))

        self._attempt.producer.send(SAMPLES, entry.key, message, note)

    def send_aside(self, entry: SpoolEntry, message: bytes) -> None:
        """Try once, from another thread, and on success only set `entry.delivered`."""

        def mark(receipt: Receipt) -> None:
            entry.delivered = isinstance(receipt, int)

        with self._closing:
            if self._attempt is not None:
                self._attempt.producer.poll()
                self._attempt.producer.send(SAMPLES, entry.key, message, mark)

    def results(self) -> Iterator[SendResult]:
        """Yield each finished send with its error, if any. Also close or reopen the connection when that is due."""
        attempt = self._attempt
        if attempt is None:
            self._reopen_when_due()
            return
        attempt.producer.poll()
        broken = False
        while attempt.errors:
            problem = attempt.errors.popleft()
            self._log_error(problem)
            broken |= problem.cause is Cause.DISCONNECTED
        while attempt.results:
            entry, error = attempt.results.popleft()
            attempt.sent.discard(entry)
            broken |= self._judge(attempt, error)
            yield entry, error
        if broken:
            yield from (
                (entry, TransportError("the connection was lost", Cause.DISCONNECTED)) for entry in attempt.sent
            )
            self._give_up(attempt)

    def wait(self, timeout: float) -> None:
        if self._attempt:
            self._attempt.producer.flush(timeout)

    def close(self, patience: float = 0.0) -> None:
        self.healthy = False
        with self._closing:
            attempt, self._attempt = self._attempt, None
        if attempt:
            attempt.producer.close(patience)

    def _judge(self, attempt: _Attempt, error: TransportError | None) -> bool:
        """Take note of one send's outcome, and return whether the producer is past saving."""
        if error is None:
            if self._troubled:
                log.info("delivering to %s again", self._transport.location)
            self._troubled = False
            self.healthy = attempt.has_delivered = True
            attempt.failing_since = None
            self._retries.succeeded()
            return False
        if error.cause is Cause.TOO_LARGE:
            log.warning("dropped a sample that is larger than Kafka accepts: raise the topic's max.message.bytes")
            return False
        self._log_error(error)
        self.healthy = False
        self._troubled = True
        now = time.monotonic()
        attempt.failing_since = attempt.failing_since or now
        # A slow answer may only mean that a partition's leader is moving, or that a connection is slow to open.
        return error.cause is not Cause.SLOW or now - attempt.failing_since > _GIVE_UP_AFTER_S

    def _give_up(self, attempt: _Attempt) -> None:
        now = time.monotonic()
        if attempt.has_delivered:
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
            self._attempt = _Attempt(self._transport, [self._addresses[0]])
        except NodetideError as error:
            log.warning("%s; still trying", error)
            self._retry_at = self._retries.after_failure(now)
