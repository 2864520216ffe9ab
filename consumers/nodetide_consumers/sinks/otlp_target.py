"""An OpenTelemetry receiver as a sink's target, over OTLP/HTTP."""

import gzip
import hashlib
import logging
import os
import random
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import unquote

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from nodetide_consumers.notify.http_receiver import trusting
from nodetide_consumers.sinks.otlp_metrics import SampleEncoder
from nodetide_consumers.store import StoreUnavailable
from nodetide_consumers.store.placement import NodeClocks
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_consumers.wording import printable
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES, Topic
from nodetide_schemas.version import __version__

log = logging.getLogger(__name__)

_AUTHORITY = "OTEL_EXPORTER_OTLP_CERTIFICATE"
_RETRYABLE = (429, 502, 503, 504)
_TIMEOUT_S = 30.0
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S, _LONGEST_PAUSE_S = 0.5, 30.0, 3600.0
_REQUEST_BYTES = 2 * 2**20
_LATE_MS = 60_000
_LOG_EVERY_S = 60.0

_Request = list[bytes]
"""Samples, each encoded."""


class OtlpTarget:
    topics: Sequence[Topic] = (SAMPLES,)

    def __init__(self, settings: Settings) -> None:
        self._url = _endpoint(settings.store or "")
        self._name = f"the OTLP receiver at {self._url.netloc.decode()}"
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
        headers |= {"User-Agent": f"nodetide/{__version__}", **_headers()}
        self._client = httpx.Client(
            timeout=_TIMEOUT_S, headers=headers, verify=trusting(_AUTHORITY, os.environ.get(_AUTHORITY))
        )
        self._encoder, self._clocks = SampleEncoder(), NodeClocks()
        self._records: Sequence[Received] = ()
        self._unsent: deque[_Request] = deque()
        self._refused = 0
        self._backoff_s = _FIRST_BACKOFF_S
        self._not_before = self._next_log = 0.0
        self._problem = ""

    def open(self) -> str:
        return "otlp-" + hashlib.sha256(self._url.netloc + self._url.path.encode()).hexdigest()[:12]

    def write(self, records: Sequence[Received]) -> Written:
        """When it is given the same records again, it goes on with the requests that were not yet answered."""
        if records is not self._records:
            self._records, self._unsent, self._refused = records, self._requests(records), 0
        if time.monotonic() < self._not_before:
            raise StoreUnavailable(self._problem)
        while self._unsent:
            self._send_next()
        return Written(len(records) - self._refused, refused=self._refused)

    def _requests(self, records: Sequence[Received]) -> deque[_Request]:
        """A receiver may refuse a whole request for one sample that is too old, so backlogs travel apart."""
        late: dict[str, list[bytes]] = {}
        timely: list[bytes] = []
        for sample, appended in records:
            assert isinstance(sample, Sample)
            taken = self._clocks.place(sample, appended)
            encoded = self._encoder.encode(sample, taken)
            (late.setdefault(sample.node, []) if appended - taken > _LATE_MS else timely).append(encoded)
        requests: deque[_Request] = deque()
        for group in (*late.values(), timely):
            room = 0
            for encoded in group:
                if room < len(encoded):
                    requests.append([])
                    room = _REQUEST_BYTES
                requests[-1].append(encoded)
                room -= len(encoded)
        return requests

    def _send_next(self) -> None:
        request = self._unsent[0]
        body = gzip.compress(b"".join(request), 1)
        try:
            answer = self._client.post(self._url, content=body)
        except httpx.HTTPError as error:
            raise self._pause(f"cannot be reached ({str(error) or type(error).__name__})", None) from None
        status, said = answer.status_code, printable(answer.text[:300].strip())
        if status in _RETRYABLE:
            raise self._pause(f"answered HTTP {status}", answer.headers.get("Retry-After"))
        if not answer.is_success and (status not in (400, 413) or "HTTPS" in said):
            # The specification forbids sending it again. Stopping leaves the samples in Kafka until this is mended.
            raise NodetideError(f"{self._name} answered HTTP {status}: {said}")
        self._unsent.popleft()
        self._backoff_s = _FIRST_BACKOFF_S
        if status == 413 and len(request) > 1:
            self._unsent.extendleft((request[len(request) // 2 :], request[: len(request) // 2]))
        elif not answer.is_success:
            self._refused += len(request)
            self._warn(f"refused {len(request)} samples with HTTP {status}, and they are not sent again: {said}")
        elif partly := _partial_success(answer):
            self._warn(partly)

    def _pause(self, problem: str, retry_after: str | None) -> StoreUnavailable:
        backoff = self._backoff_s * random.uniform(0.5, 1)
        self._not_before = time.monotonic() + min(max(backoff, _seconds_until(retry_after)), _LONGEST_PAUSE_S)
        self._backoff_s, self._problem = min(2 * self._backoff_s, _LONGEST_BACKOFF_S), f"{self._name} {problem}"
        return StoreUnavailable(self._problem)

    def _warn(self, problem: str) -> None:
        if time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + _LOG_EVERY_S
            log.warning("%s %s", self._name, problem)

    def maintain(self, *, after_outage: bool = False) -> None:
        pass

    def forget(self, user: str) -> Counter[str]:
        raise NodetideError(
            f"OTLP cannot delete, so remove the person's series in whatever stores them for {self._name}"
        )

    def close(self) -> None:
        self._client.close()


def _endpoint(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.partition("+")[2])
        if url.host:
            return url.copy_with(path="/v1/metrics") if url.path == "/" else url
    raise NodetideError("an OTLP sink needs a host and a valid port, as in otlp+http://HOST:4318/v1/metrics")


def _headers() -> dict[str, str]:
    pairs = [
        pair.partition("=") for pair in os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "").split(",") if pair.strip()
    ]
    headers = {name.strip(): unquote(value).strip() for name, _, value in pairs}
    if not all(
        name and value and (name + value).isascii() and (name + value).isprintable() for name, value in headers.items()
    ):
        raise NodetideError("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE pairs in ASCII, with commas between them")
    return headers


def _seconds_until(retry_after: str | None) -> float:
    if retry_after and retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    except ValueError:
        return 0.0


def _partial_success(answer: httpx.Response) -> str | None:
    try:
        partly = ExportMetricsServiceResponse.FromString(answer.content).partial_success
    except DecodeError:
        return None
    rejected, why = partly.rejected_data_points, partly.error_message
    return f"took a request but for {rejected} data points: {printable(why[:300])}" if rejected or why else None
