"""A receiver at a URL, and what its answers mean."""

import logging
import ssl

import httpx

from nodetide_consumers.notify.receiver import Outcome, Receiver
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.version import __version__

log = logging.getLogger(__name__)

_TIMEOUT_S = 10.0
# These blame the message. Any other failure, a wrong password or path included, can be mended at the receiver.
_NEVER_ACCEPTED = frozenset({400, 413, 415, 422})


class HttpReceiver(Receiver):
    def __init__(self, settings: DetectSettings, setting: str, url: str) -> None:
        self._url = _checked(setting, url)
        # The rest of a URL is often its secret.
        super().__init__(f"{setting} at {self._url.netloc.decode()}", settings.notify_severity)
        headers = {"Content-Type": "application/json", "User-Agent": f"nodetide/{__version__}"}
        self._client = httpx.Client(
            timeout=_TIMEOUT_S, headers=headers, verify=trusting("detect.ca_file", settings.ca_file)
        )

    def _release(self) -> None:
        self._client.close()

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
        return self._succeeded()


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


def trusting(setting: str, ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise NodetideError(f"cannot use {setting} {ca_file}: {error.strerror}") from None
