"""A producer on librdkafka."""

import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from nodetide_runtime.transport.errors import OnError
from nodetide_runtime.transport.kafka.config import new_client
from nodetide_runtime.transport.kafka.errors import translate
from nodetide_runtime.transport.producing import Key, OnReceipt, Producer
from nodetide_schemas.topics import Topic


class KafkaProducer(Producer):
    def __init__(self, cluster: str, brokers: str, config: dict[str, Any], on_error: OnError) -> None:
        super().__init__()
        self._cluster, self._brokers, self._config, self._on_error = cluster, brokers, config, on_error
        self._errors: deque[KafkaError] = deque()
        self._fatal: KafkaError | None = None
        self._client: confluent_kafka.Producer | None = self._connect()

    def _connect(self) -> confluent_kafka.Producer:
        return new_client(confluent_kafka.Producer, {**self._config, "error_cb": self._errors.append})

    def _queue(
        self, topic: Topic, key: Key, value: bytes | None, on_receipt: OnReceipt, headers: Mapping[str, bytes] | None
    ) -> None:
        if self._client is None:
            self._client = self._connect()
        extras: dict[str, Any] = {"headers": dict(headers)} if headers else {}
        on_delivery = partial(self._hand_out, on_receipt)
        try:
            self._client.produce(topic.name(self._cluster), value, key, on_delivery=on_delivery, **extras)
        except BufferError:
            on_receipt(translate(KafkaError(KafkaError._QUEUE_FULL), self._brokers))
        except KafkaException as failure:
            on_receipt(translate(failure.args[0], self._brokers))

    def flush(self, timeout: float) -> bool:
        if self._client is None:
            return True
        try:
            self._client.poll(0)  # flushing serves no callback when nothing is queued
            unsent = self._client.flush(timeout) if timeout else len(self._client)
        except KafkaException as failure:
            # The client raises an error that it cannot recover from, such as having no right to write at all.
            self._fatal, unsent = failure.args[0], 0
            self._errors.append(failure.args[0])
            self.reset()
        while self._errors:
            self._on_error(translate(self._errors.popleft(), self._brokers))
        return not unsent

    def reset(self) -> None:
        # A new client holds no stale message, no fatal error and no memory of a missing topic.
        if self._client is not None:
            self._client.purge()
            # A fatal error that is still queued interrupts the first flush.
            for _ in range(2):
                with suppress(KafkaException):
                    self._client.flush(0)
        self._fatal = None
        self.close()

    def close(self, patience: float = 0.0) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.purge(blocking=False)
            # Closing waits for the client's threads, one of which may be stuck in a name lookup.
            closer = threading.Thread(target=client.close, name="nodetide-close", daemon=True)
            closer.start()
            closer.join(patience)

    def _hand_out(self, on_receipt: OnReceipt, error: KafkaError | None, message: confluent_kafka.Message) -> None:
        on_receipt(message.timestamp()[1] if error is None else translate(self._fatal or error, self._brokers))
