"""The poller's loops: snapshots in one thread, and finished runs in another, so that neither waits for the other."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nodetide_agent.poller.accounting import BackfillProgress, RunPublisher
from nodetide_agent.poller.poller import Poller
from nodetide_agent.poller.schedulers.errors import NoAccounting
from nodetide_agent.poller.source_health import SourceMonitor
from nodetide_runtime.health import HealthServer
from nodetide_runtime.transport import Producer, TransportError, transport_for
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Snapshot, SourceStatus
from nodetide_schemas.settings import Settings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import JOBS, SCHEDULER

log = logging.getLogger("nodetide.poller")

_GIVE_UP_AFTER_S = 30.0
_PUBLISHED = ("nodetide_poll_snapshots_total", "Snapshots that Kafka acknowledged.")
_UNDELIVERED = ("nodetide_poll_snapshots_undelivered_total", "Snapshots that Kafka did not acknowledge.")
_FAILED_SOURCES = ("nodetide_poll_failed_sources", "Sources whose latest read failed.")
_RUNS = ("nodetide_poll_finished_runs_total", "Records of finished runs that Kafka acknowledged.")


def run_poller(
    settings: Settings,
    stop: threading.Event,
    since: int | None = None,
    progress: BackfillProgress | None = None,
) -> None:
    """Publish until `stop` is set.

    `since` (Unix milliseconds) backfills finished runs from then, and `progress` follows it.
    """
    poller = Poller(settings, stop)
    producer = _new_producer(settings)
    identity = f"{socket.gethostname()[:200]}-{secrets.token_hex(4)}"
    with HealthServer(settings, "poll", stuck_after=300 + 3 * settings.poll.interval) as health:
        for counter in (_PUBLISHED, _UNDELIVERED, _RUNS):
            health.count(*counter, 0)
        accounting = _Accounting(settings, poller, stop, health, since, progress)
        log.info("polling %s every %g s for cluster %s", poller.scheduler, settings.poll.interval, settings.cluster)
        for number in _ticks(settings.poll.interval, stop):
            started = time.monotonic()
            snapshot = poller.poll()
            if stop.is_set():
                break
            snapshot = accounting.follow(snapshot)
            health.gauge(*_FAILED_SOURCES, sum(bool(status.error) for status in snapshot.sources.values()))
            try:
                producer.deliver(
                    SCHEDULER, snapshot_messages(snapshot, settings.cluster, identity, number, started), stop
                )
            except TransportError as error:
                log.warning("a snapshot was not published: %s", error)
                health.count(*_UNDELIVERED)
                health.ready = False
            else:
                health.count(*_PUBLISHED)
                health.ready = True
            health.beat()
        producer.close()
        accounting.join()


def _new_producer(settings: Settings) -> Producer:
    return transport_for(settings, "poll").producer(give_up_after=_GIVE_UP_AFTER_S)


def snapshot_messages(
    snapshot: Snapshot, cluster: str, poller: str, number: int, started: float
) -> Iterator[tuple[str, bytes]]:
    """Give each part's key and value. `started` is when the poll began, by the monotonic clock."""
    for part in split_snapshot(snapshot, cluster, poller, number):
        part.age = round(time.monotonic() - started, 3)
        yield poller, encode(part)


def _ticks(interval: float, stop: threading.Event) -> Iterator[int]:
    """Count at a steady pace. Time lost to slow work is not made up, which would only load a struggling scheduler."""
    number = 0
    while not stop.is_set():
        due = time.monotonic() + interval
        yield number
        number += 1
        stop.wait(max(due - time.monotonic(), interval / 10))


class _Accounting:
    """The thread that publishes finished runs."""

    def __init__(
        self,
        settings: Settings,
        poller: Poller,
        stop: threading.Event,
        health: HealthServer,
        since: int | None,
        progress: BackfillProgress | None,
    ) -> None:
        self._status: SourceStatus | None = None
        self._backlog = False
        self._thread: threading.Thread | None = None
        self._publisher: RunPublisher | None = None
        self._stop = stop
        self._health = health
        if settings.poll.accounting:
            producer = _new_producer(settings)
            send = partial(producer.deliver, JOBS, stop=stop)
            publisher = self._publisher = RunPublisher(settings, poller.scheduler, poller.backend, send, since)
            arguments = (publisher, producer, settings.poll.interval, progress)
            self._thread = threading.Thread(target=self._run, args=arguments, name="poll-accounting", daemon=True)

    def follow(self, snapshot: Snapshot) -> Snapshot:
        """Learn from a snapshot whether accounting is behind, and add its status to it."""
        # Slurm's controller keeps records while its database is away, and they arrive with their old times.
        self._backlog = snapshot.statistics.get("dbd_queue_size", 0) > 0
        if self._publisher:
            self._publisher.follow(snapshot)
        if self._thread and self._thread.ident is None:
            self._thread.start()
        status = self._status
        return replace(snapshot, sources={**snapshot.sources, "accounting": status}) if status else snapshot

    def join(self) -> None:
        if self._thread and self._thread.is_alive():
            self._thread.join(3)

    def _run(
        self, publisher: RunPublisher, producer: Producer, interval: float, progress: BackfillProgress | None
    ) -> None:
        monitor = SourceMonitor("accounting")
        for number in _ticks(interval, self._stop):
            started, published = now_ms(), publisher.published
            try:
                losses = publisher.catch_up(lambda: self._backlog, progress)
            except NoAccounting as error:
                self._status = None
                if number == 0:
                    log.info("no finished jobs are published: %s", error)
            except Exception as error:
                if not self._stop.is_set():
                    monitor.failed(error)
                    self._status = monitor.status
            else:
                monitor.succeeded(started, losses)
                self._status = monitor.status
                progress = None
            self._health.count(*_RUNS, publisher.published - published)
        producer.close()
