"""A producer on the local log. A thread does the writing, so that sending never waits for the disk."""

import threading
import time
from collections import deque
from collections.abc import Mapping

from nodetide_runtime.transport.errors import Cause, OnError, TransportError
from nodetide_runtime.transport.local.log_file import LogFile, Outgoing
from nodetide_runtime.transport.local.retention import expire, keep_within
from nodetide_runtime.transport.producing import Key, OnReceipt, Producer, Receipt
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.topics import Topic

_MOST_QUEUED_BYTES = 64 * 2**20
_LARGEST_MESSAGE_BYTES = 2 * MAX_MESSAGE_BYTES
# Messages that are sent together are then written together, with one sync of the disk.
_LINGER_S = 0.005
_EXPIRE_EVERY_S = 600.0


class LocalProducer(Producer):
    def __init__(self, cluster: str, log: LogFile, cap: int, on_error: OnError) -> None:
        super().__init__()
        self._cluster, self._log, self._cap, self._on_error = cluster, log, cap, on_error
        self._changed = threading.Condition()
        self._queued: list[tuple[Outgoing, OnReceipt]] = []
        self._queued_bytes = 0
        self._is_writing = self._is_closed = False
        self._receipts: deque[tuple[OnReceipt, Receipt]] = deque()
        self._next_expiry = 0.0
        self._thread = threading.Thread(target=self._write_until_closed, name="nodetide-log", daemon=True)
        self._thread.start()

    def _queue(
        self, topic: Topic, key: Key, value: bytes | None, on_receipt: OnReceipt, headers: Mapping[str, bytes] | None
    ) -> None:
        size = len(value or b"")
        if size > _LARGEST_MESSAGE_BYTES:
            on_receipt(TransportError(f"a message of {size:,} bytes is too large for the local log", Cause.TOO_LARGE))
        elif self._queued_bytes > _MOST_QUEUED_BYTES:
            on_receipt(TransportError(f"the local log {self._log.path} cannot be written fast enough", Cause.SLOW))
        else:
            message = Outgoing(topic.name(self._cluster), key.encode() if isinstance(key, str) else key, value, headers)
            with self._changed:
                self._queued.append((message, on_receipt))
                self._queued_bytes += size
                self._changed.notify_all()

    def flush(self, timeout: float) -> bool:
        with self._changed:
            is_done = self._changed.wait_for(lambda: not (self._queued or self._is_writing), timeout)
            receipts, self._receipts = self._receipts, deque()
        for on_receipt, receipt in receipts:
            on_receipt(receipt)
        return is_done

    def reset(self) -> None:
        with self._changed:
            self._queued, self._queued_bytes = [], 0
            self._receipts.clear()

    def close(self, patience: float = 0.0) -> None:
        with self._changed:
            self._queued, self._is_closed = [], True
            self._changed.notify_all()
        self._thread.join(patience)

    def _write_until_closed(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queued or self._is_closed)
                if self._is_closed:
                    break
            time.sleep(_LINGER_S)
            with self._changed:
                batch, self._queued, self._queued_bytes, self._is_writing = self._queued, [], 0, True
            receipts = self._write([message for message, _ in batch])
            with self._changed:
                self._receipts.extend(zip((on_receipt for _, on_receipt in batch), receipts, strict=True))
                self._is_writing = False
                self._changed.notify_all()
        self._log.close()

    def _write(self, messages: list[Outgoing]) -> list[Receipt]:
        try:
            appended, topics = self._log.append(messages)
        except TransportError as error:
            return [error] * len(messages)
        self._tidy(appended)
        return [appended if message.topic in topics else self._log.no_topic(message.topic) for message in messages]

    def _tidy(self, now: int) -> None:
        try:
            if time.monotonic() >= self._next_expiry:
                self._next_expiry = time.monotonic() + _EXPIRE_EVERY_S
                expire(self._log, now)
            keep_within(self._log, self._cap, now)
        except TransportError as error:
            self._on_error(error)
