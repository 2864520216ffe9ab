"""Sending a batch of messages, and learning whether Kafka has them all."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaException, Producer

from nodetide_runtime.transport.kafka.config import explain_error, producer_config
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import Topic

_DELIVERY_TIMEOUT_S = 30
_BURST_BYTES = 1 << 20
_STOP_CHECK_S = 0.2


class NotDelivered(NodetideError):
    """Kafka has not acknowledged every message."""


class Sender:
    """Publishes to one topic, from one thread. `pace` is called between bursts, and may block."""

    def __init__(
        self, settings: Settings, topic: Topic, stop: threading.Event, pace: Callable[[], None] | None = None
    ) -> None:
        self._topic = topic.name(settings.cluster)
        self._brokers = settings.kafka.brokers or ""
        self._stop = stop
        self._pace = pace
        overrides = {"message.timeout.ms": _DELIVERY_TIMEOUT_S * 1000, "queue.buffering.max.kbytes": 64 << 10}
        self._config = producer_config(settings.kafka, "poll", overrides)
        self._producer: Producer | None = self._connect()
        self._failure: Any = None

    def _connect(self) -> Producer:
        try:
            return Producer(self._config)
        except KafkaException as error:
            raise NodetideError(f"the Kafka settings are wrong: {error.args[0].str()}") from None

    def send(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Return once Kafka has acknowledged every key and value, or raise NotDelivered."""
        producer = self._producer = self._connect() if self._producer is None else self._producer
        self._failure = None
        try:
            self._produce(producer, messages)
            self._flush(producer)
        except KafkaException as error:
            self._failure = error.args[0]
        if self._failure is not None:
            # A new producer holds no stale message, no fatal error and no memory of a missing topic.
            failure = self._failure
            self.close()
            raise NotDelivered(explain_error(failure, self._brokers))

    def _produce(self, producer: Producer, messages: Iterable[tuple[str, bytes]]) -> None:
        burst = 0
        for key, value in messages:
            burst += len(value)
            if burst > _BURST_BYTES:
                burst = len(value)
                producer.poll(0)
                if self._pace:
                    self._flush(producer)
                    self._pace()
            if self._failure is not None:
                return
            try:
                producer.produce(self._topic, value, key, on_delivery=self._delivered)
            except BufferError:
                self._flush(producer)
                producer.produce(self._topic, value, key, on_delivery=self._delivered)

    def _flush(self, producer: Producer) -> None:
        stopped_at = None
        while producer.flush(_STOP_CHECK_S) and self._failure is None:
            if self._stop.is_set():
                stopped_at = stopped_at or time.monotonic()
                if time.monotonic() - stopped_at > 1:
                    raise NotDelivered("nodetide stopped before Kafka answered")

    def _delivered(self, error: Any, _: object) -> None:
        if self._failure is None:
            self._failure = error

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.flush(0)
            self._producer = None
