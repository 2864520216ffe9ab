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
        self._outbox = self._outbox or Outbox(self._transport.producer(), REJECTED)
        self._outbox.send(message.key and message.key[:_LONGEST_KEY], encode(record))

    def flush(self, timeout: float = 10.0) -> bool:
        """Return whether all that was rejected so far is safe in its topic. Offsets may move only once it is."""
        return self._outbox is None or self._outbox.flush(timeout)
