"""Sending messages, and learning whether each has arrived."""

import itertools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from nodetide_runtime.transport.errors import Cause, TransportError
from nodetide_schemas.topics import Topic

log = logging.getLogger("nodetide.transport")

Key = str | bytes | None
Receipt = int | TransportError
"""When a message was appended, or why it was not."""
OnReceipt = Callable[[Receipt], None]

_STOP_CHECK_S = 0.2
_GRACE_AFTER_STOP_S = 1.0
_BURST_BYTES = 8 * 2**20
_RETRY_AFTER_S = 2.0


class Producer(ABC):
    """Messages with one key arrive in order. Receipts are handed out by `send`, `poll` and `flush`, in their thread."""

    def __init__(self) -> None:
        self._failure: TransportError | None = None
        self.last_appended = 0
        """When the latest message without an `on_receipt` was appended."""

    def send(
        self,
        topic: Topic,
        key: Key,
        value: bytes | None,
        on_receipt: OnReceipt | None = None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Queue a message, without blocking or raising. With no `on_receipt`, `wait` tells of a failure."""
        self._queue(topic, key, value, on_receipt or self._note, headers)

    def wait(self, stop: threading.Event | None = None) -> None:
        """Return once all that was sent is acknowledged. Otherwise raise, having given up on all of it."""
        stopped_at = None
        while not self.flush(_STOP_CHECK_S) and self._failure is None:
            if stop and stop.is_set():
                stopped_at = stopped_at or time.monotonic()
                if time.monotonic() - stopped_at > _GRACE_AFTER_STOP_S:
                    self._failure = TransportError("nodetide stopped before its messages were taken", Cause.SLOW)
        if failure := self._failure:
            self.reset()
            self._failure = None
            raise failure

    def deliver(
        self, topic: Topic, messages: Iterable[tuple[Key, bytes | None]], stop: threading.Event | None = None
    ) -> None:
        """Send any number of keys and values in bounded memory, and `wait` for them."""
        queued = 0
        for key, value in messages:
            self.send(topic, key, value)
            queued += len(value or b"")
            if queued > _BURST_BYTES:
                self.wait(stop)
                queued = 0
        self.wait(stop)

    def poll(self) -> None:
        """Hand out the receipts that have come."""
        self.flush(0)

    @abstractmethod
    def flush(self, timeout: float) -> bool:
        """Hand out receipts for up to `timeout` seconds, and return whether every message has had its own."""

    @abstractmethod
    def reset(self) -> None:
        """Give up on every message that has no receipt yet, and go on as if new."""

    @abstractmethod
    def close(self, patience: float = 0.0) -> None:
        """Give up on every message that has no receipt yet, and wait at most `patience` seconds for threads to end."""

    @abstractmethod
    def _queue(
        self, topic: Topic, key: Key, value: bytes | None, on_receipt: OnReceipt, headers: Mapping[str, bytes] | None
    ) -> None: ...

    def _note(self, receipt: Receipt) -> None:
        if isinstance(receipt, int):
            self.last_appended = receipt
        elif self._failure is None:
            self._failure = receipt


class Outbox:
    """Keeps each message of one topic until it is acknowledged, and sends it again after a failure.

    On a compacted topic only a key's latest value is kept, since an older one that was sent again would replace it.
    """

    def __init__(self, producer: Producer, topic: Topic) -> None:
        self._producer = producer
        self._topic = topic
        self._numbers = itertools.count()
        self._waiting: dict[Key | int, tuple[Key, bytes]] = {}
        self._failed: dict[Key | int, None] = {}  # an ordered set
        self._retry_at = 0.0
        self.is_failing = False
        """The latest receipt was a failure."""

    def send(self, key: Key, value: bytes) -> None:
        slot = key if self._topic.is_compacted else next(self._numbers)
        self._waiting[slot] = key, value
        self._failed.pop(slot, None)
        self._try(slot)

    def flush(self, timeout: float) -> bool:
        """Return whether every message has been acknowledged."""
        if self._waiting:
            # A denied message fails at once, and each retry may open new connections.
            if self._failed and time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + _RETRY_AFTER_S
                again, self._failed = self._failed, {}
                for slot in again:
                    self._try(slot)
            self._producer.flush(timeout)
        return not self._waiting

    def _try(self, slot: Key | int) -> None:
        message = self._waiting[slot]
        self._producer.send(self._topic, *message, partial(self._on_receipt, slot, message))

    def _on_receipt(self, slot: Key | int, message: tuple[Key, bytes], receipt: Receipt) -> None:
        has_failed = isinstance(receipt, TransportError)
        if has_failed and not self.is_failing:
            log.warning("cannot write to the %s topic: %s; still trying", self._topic.suffix, receipt)
        self.is_failing = has_failed
        if self._waiting.get(slot) is not message:
            return  # a later value has taken its place
        if has_failed:
            self._failed[slot] = None
        else:
            del self._waiting[slot]
