"""The health of each source, as a sample reports it."""

import logging

from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import SOURCE_OK

log = logging.getLogger(__name__)

_MOST_REASONS_LOGGED = 200


class SourceError(Exception):
    """A source failed, for a reason that is fit to show as it is."""


def describe(error: BaseException) -> str:
    if isinstance(error, SourceError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"unexpected content ({type(error).__name__}: {error})"


class SourceStates:
    """Holds each source's state, and logs a failure once rather than at every sample."""

    def __init__(self) -> None:
        self.states: dict[str, str] = {}
        self._logged: set[tuple[str, str]] = set()

    def ok(self, source: str) -> None:
        self.states[source] = SOURCE_OK

    def absent(self, source: str) -> None:
        self.states.pop(source, None)

    def failed(self, source: str, reason: str) -> None:
        reason = self.states[source] = clean_text(reason, 300)
        # Job ids, counts and the details in brackets vary between reports of one fault.
        fault = (source, "".join(character for character in reason.partition("(")[0] if not character.isdigit()))
        if fault not in self._logged and len(self._logged) < _MOST_REASONS_LOGGED:
            self._logged.add(fault)
            log.warning("cannot read %s: %s", source, reason)
