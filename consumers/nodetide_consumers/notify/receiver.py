"""What all receivers share: a thread, the meaning of an attempt, and backing off."""

import enum
import logging
import threading
import time

from nodetide_consumers.notify.published import is_worth_notifying
from nodetide_schemas.findings import Finding, Severity

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_S = 30.0
_LOG_EVERY_S = 60.0


class Outcome(enum.Enum):
    DONE = enum.auto()
    NEVER = enum.auto()
    LATER = enum.auto()


class Receiver:
    """One destination of findings, served by a thread of its own."""

    def __init__(self, name: str, least_severity: Severity) -> None:
        self.name = name
        self._least_severity = least_severity
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._stop = threading.Event()
        self._failures_in_a_row = 0
        self._next_log = 0.0
        self.failures = 0
        self.dropped = 0

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self, timeout: float) -> None:
        """A thread that waits for a hung receiver is left behind: nothing depends on it."""
        self._stop.set()
        if self._thread.ident is None:
            self._release()
        else:
            self._thread.join(timeout)

    def wants(self, finding: Finding) -> bool:
        return is_worth_notifying(finding, self._least_severity)

    def _work(self) -> None:
        """Send until `_stop` is set."""
        raise NotImplementedError

    def _release(self) -> None:
        """Close what was kept open between sends."""

    def _serve(self) -> None:
        while not self._stop.is_set():
            try:
                self._work()
            except Exception:
                log.exception("sending to %s failed; starting again", self.name)
                self._stop.wait(_LONGEST_BACKOFF_S)
        self._release()

    def _succeeded(self) -> Outcome:
        if self._failures_in_a_row:
            log.info("%s answers again", self.name)
        self._failures_in_a_row, self._next_log = 0, 0.0
        return Outcome.DONE

    def _back_off(self) -> None:
        self._stop.wait(min(_LONGEST_BACKOFF_S, 0.25 * 2 ** min(self._failures_in_a_row, 10)))

    def _failed(self, why: str) -> Outcome:
        self.failures += 1
        self._failures_in_a_row += 1
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            log.warning("%s %s; still trying", self.name, why)
        return Outcome.LATER
