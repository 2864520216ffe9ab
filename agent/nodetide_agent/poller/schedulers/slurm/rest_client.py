"""Requests to slurmrestd, with a JWT and a deadline."""

import base64
import os
import re
import ssl
import threading
import time
from collections.abc import Iterator
from typing import Any

import httpx
import msgspec
import orjson

from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.errors import NotProvided, SchedulerError, TimedOut
from nodetide_agent.poller.schedulers.slurm.json_values import Envelope
from nodetide_runtime.secrets import read_secret, remember_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.slurm import SlurmSettings

# From Slurm 26.05 back to 21.08.
_API_VERSIONS = tuple(f"v0.0.{number}" for number in range(45, 36, -1))
_RENEW = "make a new one with `scontrol token username=NAME lifespan=SECONDS`, and put it in slurm.token_file"
_NO_SUCH_ROUTE = "Unable to find requested URL"


class _NoSuchRoute(NotProvided):
    pass


class RestClient:
    def __init__(self, settings: SlurmSettings, limits: Commands) -> None:
        self._settings = settings
        self._limits = limits
        self._api_version = settings.rest_version
        self._choosing = threading.Lock()
        url = settings.rest_url or ""
        if not re.match(r"https?://[^/]|unix:/", url):
            raise NodetideError("slurm.rest_url must be http://HOST:PORT, https://HOST:PORT or unix:///PATH")
        socket = "/" + url.removeprefix("unix:").lstrip("/") if url.startswith("unix:") else None
        try:
            trust = ssl.create_default_context(cafile=settings.rest_ca_file)
            # slurmrestd may close a connection at any time, and a proxy from the environment must not see the token.
            transport = httpx.HTTPTransport(uds=socket, verify=trust, limits=httpx.Limits(max_keepalive_connections=0))
            base_url = "http://localhost" if socket else url
            self._http = httpx.Client(base_url=base_url, transport=transport, timeout=limits.timeout, trust_env=False)
        except OSError as error:
            raise NodetideError(f"cannot use slurm.rest_ca_file {settings.rest_ca_file}: {error}") from None
        except httpx.InvalidURL as error:
            raise NodetideError(f"slurm.rest_url is not a URL: {error}") from None
        if not (socket or settings.token_file or self._token()):
            raise NodetideError(f"slurm.rest_url needs a token: {_RENEW}")

    @property
    def user(self) -> str | None:
        """Whom the token names."""
        claims = _claims(self._token())
        name = claims.get("sun") or claims.get("username")
        return name if isinstance(name, str) else None

    def get(self, route: str, optional: bool = False) -> Iterator[bytes]:
        """Give the answer in pieces. An `optional` route that this release lacks raises NotProvided."""
        version = self._version()
        try:
            yield from self._request(f"/slurm/{version}/{route}")
        except _NoSuchRoute as error:
            if optional:
                raise
            self._api_version = self._settings.rest_version  # Slurm may have been upgraded
            raise SchedulerError(f"{error}: check slurm.rest_url and slurm.rest_version") from None

    def _version(self) -> str:
        with self._choosing:
            for version in () if self._api_version else _API_VERSIONS:
                try:
                    b"".join(self._request(f"/slurm/{version}/ping"))
                except _NoSuchRoute:
                    continue
                self._api_version = version
                break
            if not self._api_version:
                raise SchedulerError(
                    f"{self._settings.rest_url} offers no API from {_API_VERSIONS[-1]} to {_API_VERSIONS[0]}: "
                    "check slurm.rest_url, or set slurm.rest_version"
                )
            return self._api_version

    def _token(self) -> str:
        given = self._settings.token or os.environ.get("SLURM_JWT")
        token = (read_secret("slurm.token", given, self._settings.token_file) or "").strip().removeprefix("SLURM_JWT=")
        remember_secret(token)
        if not re.fullmatch(r"[\w.=+/-]*", token, re.ASCII):
            raise NodetideError("the token for slurmrestd is not a JWT: it must be one word on one line")
        return token

    def _headers(self) -> dict[str, str]:
        headers = {"Accept": "application/json"}
        if token := self._token():
            expiry = _claims(token).get("exp")
            if isinstance(expiry, int) and expiry < time.time():
                raise SchedulerError(f"the token for slurmrestd has expired: {_RENEW}")
            headers["X-SLURM-USER-TOKEN"] = token
            if (user := self.user) and user.isascii():
                headers["X-SLURM-USER-NAME"] = user
        return headers

    def _request(self, path: str) -> Iterator[bytes]:
        deadline = time.monotonic() + self._limits.timeout
        try:
            with self._http.stream("GET", path, headers=self._headers()) as response:
                if response.status_code != httpx.codes.OK:
                    raise _refusal(path, response.status_code, next(response.iter_bytes(1 << 16), b""))
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline or self._limits.stop.is_set():
                        raise httpx.ReadTimeout("")
                    yield chunk
        except httpx.TimeoutException:
            raise TimedOut(
                f"slurmrestd did not answer {path} within {self._limits.timeout:g} s (poll.timeout)"
            ) from None
        except httpx.HTTPError as error:
            raise SchedulerError(f"cannot reach slurmrestd at {self._settings.rest_url}: {error}") from None


def _claims(token: str) -> dict[str, Any]:
    """Read what a token says of itself. Only Slurm can tell whether that is true."""
    try:
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _refusal(path: str, status: int, body: bytes) -> SchedulerError:
    try:
        said = msgspec.json.decode(body, type=Envelope).problem
    except ValueError:
        said = " ".join(body.decode(errors="replace").split())[:200]
    if status == httpx.codes.NOT_FOUND or _NO_SUCH_ROUTE in said:
        return _NoSuchRoute(f"slurmrestd has no route {path}")
    # It answers a bad token with status 500 or 511 as often as with 401, and may blame the connection.
    return SchedulerError(
        f"slurmrestd answered {path} with status {status} ({said or 'no reason given'}). "
        f"If slurmctld is up, the token is wrong or has expired: {_RENEW}"
    )
