"""Sets unreadable messages aside on the rejected topic."""

import logging
import time

from confluent_kafka import KafkaError, Message, Producer

from nodetide_runtime.transport.kafka.config import explain_error, producer_config
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.record import clean_text
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import REJECTED

log = logging.getLogger(__name__)

_LOG_EVERY_S = 10.0
_LONGEST_KEY = 4096


class Rejecter:
    """Publishes each unreadable message with its reason. It connects on first use, and never raises."""

    def __init__(self, settings: Settings, reader: str) -> None:
        self._settings = settings
        self._reader = reader
        self._producer: Producer | None = None
        self._undelivered: list[tuple[bytes | None, bytes | None]] = []
        self._next_log = 0.0
        self.count = 0

    def reject(self, message: Message, reason: str) -> None:
        self.count += 1
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            where = f"{message.topic()}[{message.partition()}] offset {message.offset()}"
            log.warning("rejected %s: %s (%d so far; see `nodetide rejected`)", where, reason, self.count)
        value, key = message.value() or b"", message.key()
        record = Rejected(
            v=1,
            cluster=self._settings.cluster,
            topic=message.topic() or "",
            partition=message.partition() or 0,
            offset=message.offset() or 0,
            appended=max(0, message.timestamp()[1]),
            reader=self._reader,
            reason=clean_text(reason),
            value=value[:MAX_MESSAGE_BYTES],
            truncated=len(value) > MAX_MESSAGE_BYTES,
        )
        self._send(key and key[:_LONGEST_KEY], encode(record))

    def flush(self, timeout: float = 10.0) -> bool:
        """Return whether Kafka has everything rejected so far. Offsets may move only once it does."""
        if self._producer is None:
            return True
        again, self._undelivered = self._undelivered, []
        for key, value in again:
            self._send(key, value)
        return self._producer.flush(timeout) == 0 and not self._undelivered

    def _send(self, key: bytes | None, value: bytes | None) -> None:
        if self._producer is None:
            limits = {"message.max.bytes": 2 * MAX_MESSAGE_BYTES, "queue.buffering.max.kbytes": 64 * 1024}
            self._producer = Producer(producer_config(self._settings.kafka, self._reader, limits))
        try:
            self._producer.produce(REJECTED.name(self._settings.cluster), value, key, on_delivery=self._on_delivery)
        except BufferError:
            self._undelivered.append((key, value))
        self._producer.poll(0)

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            if not self._undelivered:
                log.warning("cannot set a message aside: %s", explain_error(error, self._settings.kafka.brokers or ""))
            self._undelivered.append((message.key(), message.value()))
