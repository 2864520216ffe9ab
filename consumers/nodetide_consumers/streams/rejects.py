"""Sets unreadable messages aside on the rejected topic."""

import logging
import time

from nodetide_runtime.transport import Message, Outbox, Transport
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.record import clean_text
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.topics import REJECTED

log = logging.getLogger(__name__)

_LOG_EVERY_S = 10.0
_LONGEST_KEY = 4096


class Rejecter:
    """Publishes each unreadable message with its reason. It connects on first use, and never raises."""

    def __init__(self, transport: Transport, role: str) -> None:
        self._transport, self._role = transport, role
        self._outbox: Outbox | None = None
        self._next_log = 0.0
        self.count = 0
        self.unsent_bytes = 0
        """The size of what was rejected since the last time that all was safe in its topic."""

    def reject(self, message: Message, reason: str) -> None:
        self.count += 1
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            where = f"{message.topic}[{message.partition}] offset {message.offset}"
            log.warning("rejected %s: %s (%d so far; see `nodetide rejected`)", where, reason, self.count)
        value = message.value or b""
        record = Rejected(
            v=1,
            cluster=self._transport.cluster,
            topic=message.topic,
            partition=message.partition,
            offset=message.offset,
            appended=max(0, message.appended),
            reader=self._role,
            reason=clean_text(reason),
            value=value[:MAX_MESSAGE_BYTES],
            truncated=len(value) > MAX_MESSAGE_BYTES,
        )
        if self._outbox is None:
            self._outbox = Outbox(self._transport.producer(), REJECTED)
        encoded = encode(record)
        self.unsent_bytes += len(encoded)
        self._outbox.send(message.key and message.key[:_LONGEST_KEY], encoded)

    def flush(self, timeout: float = 10.0) -> bool:
        """Return whether all that was rejected so far is safe in its topic. Offsets may move only once it is."""
        is_safe = self._outbox is None or self._outbox.flush(timeout)
        if is_safe:
            self.unsent_bytes = 0
        return is_safe
