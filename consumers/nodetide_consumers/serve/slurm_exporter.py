"""Serves the metrics of prometheus-slurm-exporter straight from a poller, with no Kafka."""

import asyncio
import threading
import time
from collections.abc import Callable

from aiohttp import web
from msgspec.structs import replace

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.prometheus_text import CONTENT_TYPE, label, render
from nodetide_consumers.serve.access import AccessControl
from nodetide_consumers.serve.app import probe
from nodetide_consumers.serve.listening import listening
from nodetide_consumers.serve.metrics.scheduler import scheduler_families
from nodetide_consumers.serve.responses import explain_errors, respond
from nodetide_consumers.serve.workers import Workers
from nodetide_consumers.standins.slurm_exporter import slurm_text
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings import Settings

_FIRST_POLL_WAIT_S = 8.0  # less than Prometheus's default timeout


class _Exporter:
    def __init__(self, cluster: str, gpus: bool) -> None:
        self._cluster, self._gpus = cluster, gpus
        self.schedule: Schedule | None = None
        self.has_polled = threading.Event()
        self._workers = Workers("metrics", threads=2, queue=64)

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        await asyncio.to_thread(self.has_polled.wait, _FIRST_POLL_WAIT_S)
        return await respond(request, self._workers, self._text, CONTENT_TYPE)

    def _text(self) -> bytes:
        schedule = self.schedule
        if schedule is None:
            raise web.HTTPServiceUnavailable(text="Slurm has not answered the first poll yet")
        health = render(scheduler_families(schedule, _now(), label("cluster", self._cluster)))
        return slurm_text(schedule, self._gpus) + health


def run_slurm_exporter(settings: Settings, poll: Callable[[], Snapshot], gpus: bool, stop: threading.Event) -> None:
    """Poll every `poll.interval`, however often the metrics are scraped."""
    exporter = _Exporter(settings.cluster, gpus)
    app = web.Application(middlewares=[explain_errors, AccessControl(settings.serve, public=True).middleware()])
    app.router.add_get("/metrics", exporter.metrics)
    app.router.add_get("/healthz", probe(lambda: True, ""))
    app.router.add_get("/readyz", probe(exporter.has_polled.is_set, "Slurm has not answered the first poll yet"))
    # Leave `serve.socket` alone: it belongs to a `serve` that may share these settings.
    with listening(app, replace(settings.serve, socket=None)):
        while not stop.is_set():
            began = _now()
            exporter.schedule = Schedule(poll(), began, exporter.schedule)
            exporter.has_polled.set()
            stop.wait(settings.poll.interval - (_now() - began) / 1000)


def _now() -> int:
    """Return monotonic milliseconds. The metrics hold only ages, so the wall clock is not needed."""
    return int(time.monotonic() * 1000)
