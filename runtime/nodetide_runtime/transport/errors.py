"""How a transport fails."""

import enum
import logging
import time
from collections.abc import Callable

from nodetide_schemas.errors import NodetideError

log = logging.getLogger("nodetide.transport")

_REPEAT_AFTER_S = 60.0


class Cause(enum.Enum):
    """The kinds of failure that a role treats differently."""

    DISCONNECTED = enum.auto()
    """No broker answers, or the log's file cannot be used."""
    SLOW = enum.auto()
    """There was no answer in time, or there is no room to queue a message. The connection may still be good."""
    REFUSED = enum.auto()
    """The credentials were refused."""
    DENIED = enum.auto()
    """The credentials do not allow this."""
    NO_TOPIC = enum.auto()
    TOO_LARGE = enum.auto()
    """This message will never be accepted."""
    OTHER = enum.auto()


class TransportError(NodetideError):
    def __init__(self, text: str, cause: Cause) -> None:
        super().__init__(text)
        self.cause = cause


OnError = Callable[[TransportError], None]
"""Is told of each failure that the transport goes on retrying by itself."""


class ErrorLog:
    """Logs each kind of failure at most once a minute."""

    def __init__(self) -> None:
        self._logged_at: dict[Cause, float] = {}

    def __call__(self, error: TransportError) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(error.cause, -_REPEAT_AFTER_S) >= _REPEAT_AFTER_S:
            self._logged_at[error.cause] = now
            log.warning("%s; still trying", error)


def ignore_error(_: TransportError) -> None:
    """For a role's second connection, since its first already logs the same failures."""
