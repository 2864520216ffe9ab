"""What all receivers share: a checked URL, an HTTP client, a thread, and the meaning of an answer."""

import enum
import logging
import ssl
import threading
import time

import httpx

from nodetide_consumers.notify.published import is_worth_notifying
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.version import __version__

log = logging.getLogger(__name__)

_TIMEOUT_S = 10.0
_LONGEST_BACKOFF_S = 30.0
_LOG_EVERY_S = 60.0
# These blame the message. Any other failure, a wrong password or path included, can be mended at the receiver.
_NEVER_ACCEPTED = frozenset({400, 413, 415, 422})


class Outcome(enum.Enum):
    DONE = enum.auto()
    NEVER = enum.auto()
    LATER = enum.auto()


class Receiver:
    """One HTTP endpoint, served by a thread of its own."""

    def __init__(self, settings: DetectSettings, setting: str, url: str) -> None:
        self._url = _checked(setting, url)
        # The rest of a URL is often its secret.
        self.name = f"{setting} at {self._url.netloc.decode()}"
        self._least_severity = settings.notify_severity
        headers = {"Content-Type": "application/json", "User-Agent": f"nodetide/{__version__}"}
        self._client = httpx.Client(timeout=_TIMEOUT_S, headers=headers, verify=_trust(settings.ca_file))
        self._thread = threading.Thread(target=self._serve, name=setting, daemon=True)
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
            self._client.close()
        else:
            self._thread.join(timeout)

    def wants(self, finding: Finding) -> bool:
        return is_worth_notifying(finding, self._least_severity)

    def _work(self) -> None:
        """Send until `_stop` is set."""
        raise NotImplementedError

    def _serve(self) -> None:
        with self._client:
            while not self._stop.is_set():
                try:
                    self._work()
                except Exception:
                    log.exception("sending to %s failed; starting again", self.name)
                    self._stop.wait(_LONGEST_BACKOFF_S)

    def _post(self, body: bytes, headers: dict[str, str] | None = None) -> Outcome:
        try:
            # The body is never read whole, so a receiver that answers without end cannot fill memory.
            with self._client.stream("POST", self._url, content=body, headers=headers) as answer:
                status = answer.status_code
                needs_https = status == 400 and self._url.scheme == "http" and _asks_for_https(answer)
        except httpx.HTTPError as error:
            return self._failed(f"cannot be reached ({str(error) or type(error).__name__})")
        if needs_https:
            return self._failed("speaks TLS, so its URL should start with https://")
        if status in _NEVER_ACCEPTED:
            self.dropped += 1
            log.warning("%s refused a notification with HTTP %d; it is not sent again", self.name, status)
            return Outcome.NEVER
        if not httpx.codes.is_success(status):
            return self._failed(f"answered HTTP {status}")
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


def _asks_for_https(answer: httpx.Response) -> bool:
    """Go's servers, nginx and Apache all answer plain HTTP on a TLS port with a 400, which is no message's fault."""
    return b"HTTPS" in next(answer.iter_raw(), b"")


def _checked(setting: str, text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise NodetideError(f"{setting} needs a URL that starts with http:// or https:// and names a host")
    return url


def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise NodetideError(f"cannot use detect.ca_file {ca_file}: {error.strerror}") from None
