"""Probes and counters for the roles that serve nothing else: poll, sink and detect."""

import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from nodetide_runtime.addresses import Address
from nodetide_schemas.settings import Settings

_STUCK_AFTER_S = 300.0


class HealthServer:
    """Serves /healthz, /readyz and /metrics on `health_listen`, if that is set.

    It tells nothing of users or jobs, and so asks for no credentials.
    """

    def __init__(self, settings: Settings, role: str, stuck_after: float = _STUCK_AFTER_S) -> None:
        self.ready = False
        self._address = settings.health_listen
        self._labels = {"cluster": settings.cluster, "role": role}
        self._stuck_after = stuck_after
        self._last_beat = time.monotonic()
        self._values: dict[str, tuple[type[CounterMetricFamily | GaugeMetricFamily], str, float]] = {}
        self._server: ThreadingHTTPServer | None = None

    def beat(self) -> None:
        """Show that the role's loop is turning. /healthz fails once it stops."""
        self._last_beat = time.monotonic()

    def count(self, name: str, description: str, amount: float = 1) -> None:
        """Add to a counter. Add 0 at the start, so that its first rise can be seen."""
        total = self._values[name][2] if name in self._values else 0
        self._values[name] = (CounterMetricFamily, description, total + amount)

    def gauge(self, name: str, description: str, value: float) -> None:
        self._values[name] = (GaugeMetricFamily, description, value)

    def collect(self) -> Iterator[Metric]:
        for name, (kind, description, value) in list(self._values.items()):
            family = kind(name, description, labels=list(self._labels))
            family.add_metric(list(self._labels.values()), value)
            yield family

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            registry = CollectorRegistry()
            registry.register(self)
            return HTTPStatus.OK, generate_latest(registry)
        checks = {"/healthz": time.monotonic() - self._last_beat < self._stuck_after, "/readyz": self.ready}
        if path not in checks:
            return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"
        return (HTTPStatus.OK, b"ok\n") if checks[path] else (HTTPStatus.SERVICE_UNAVAILABLE, b"not ok\n")

    def __enter__(self) -> Self:
        if self._address:
            self._server = _listen(self._address, self)
            threading.Thread(target=self._server.serve_forever, name="health", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


def _listen(address: str, health: HealthServer) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = health.answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds, and would fill the log."""

    listener = Address.parse(address, "health_listen").listen("change health_listen")
    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    return server
