"""Messages to and from JSON."""

from typing import Generic, TypeVar

import msgspec

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.record import clean_text

MessageT = TypeVar("MessageT")

encode = msgspec.json.Encoder().encode


class UnreadableMessage(NodetideError):
    """A message that this release cannot use. The text says why."""


class _Header(msgspec.Struct):
    v: int


class MessageDecoder(Generic[MessageT]):
    """Decodes and validates one type of message, ignoring fields that it does not know."""

    def __init__(self, message_type: type[MessageT], cluster: str | None = None) -> None:
        self._decode = msgspec.json.Decoder(message_type).decode
        self._cluster = cluster

    def decode(self, value: bytes | None) -> MessageT:
        """Return the message, or raise UnreadableMessage and nothing else."""
        if not value:
            raise UnreadableMessage("the message is empty")
        if len(value) > MAX_MESSAGE_BYTES:
            raise UnreadableMessage(f"the message has {len(value):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
        try:
            message = self._decode(value)
        except RecursionError:
            raise UnreadableMessage("the message is nested too deeply") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UnreadableMessage(_explain(value, error)) from None
        cluster = getattr(message, "cluster", None)
        if self._cluster is not None and cluster != self._cluster:
            raise UnreadableMessage(f"the message is from cluster {cluster!r}, not {self._cluster!r}")
        return message


def _explain(value: bytes, error: Exception) -> str:
    try:
        version = msgspec.json.decode(value, type=_Header).v
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        version = 1
    if version > 1:
        return clean_text(f"the message has version {version}, and this release reads version 1: upgrade it", 500)
    return clean_text(str(error), 500)
