"""Asking the scheduler for a snapshot."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from nodetide_agent.poller.last_good_records import LastGoodRecords
from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.errors import NotProvided, TimedOut
from nodetide_agent.poller.schedulers.losses import Losses, counting
from nodetide_agent.poller.schedulers.plugin import PluginBackend
from nodetide_agent.poller.schedulers.registry import BACKENDS
from nodetide_agent.poller.source_health import SourceMonitor
from nodetide_agent.poller.suspensions import Suspensions
from nodetide_runtime.plugins import installed
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text, now_ms
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings import Settings

_LEAST_PATIENCE_S = 10.0
# A source may run a few commands in turn.
_TIMEOUTS_PER_SOURCE = 4


def choose_scheduler(settings: Settings) -> str:
    known = ", ".join(BACKENDS)
    if named := settings.poll.scheduler:
        if named not in BACKENDS and named not in (plugins := installed("schedulers")):
            raise NodetideError(f"poll.scheduler is {named!r}, and must be one of {', '.join([known, *plugins])}")
        return named
    for name, backend in BACKENDS.items():
        if backend.detect(settings):
            return name
    raise NodetideError(f"no scheduler was found: put its commands on PATH, or set poll.scheduler to one of {known}")


class _Attempt(NamedTuple):
    started: int
    outcome: Future[tuple[Any, Losses]]


class Poller:
    """Reads all sources at once. One that fails keeps its last good value, and is marked."""

    def __init__(self, settings: Settings, stop: threading.Event | None = None) -> None:
        self._settings = settings.poll
        self._stop = stop or threading.Event()
        self.scheduler = choose_scheduler(settings)
        self.backend = BACKENDS.get(self.scheduler, PluginBackend)(
            settings, Commands(settings.poll.timeout, self._stop)
        )
        self._values: dict[str, Any] = {}
        self.monitors: dict[str, SourceMonitor] = {}
        self._last_good: defaultdict[str, LastGoodRecords] = defaultdict(LastGoodRecords)
        self._attempts: dict[str, _Attempt] = {}
        self._suspensions = Suspensions(self.backend.time_used_is_current)

    def poll(self) -> Snapshot:
        """Return the newest of all that is known. Never change it: later snapshots may share its records."""
        started = now_ms()
        # Readers count a snapshot as current for three intervals, so a slow source must not hold up the others.
        patience = max(2 * self._settings.interval, _LEAST_PATIENCE_S)
        if not self.monitors:
            patience += _TIMEOUTS_PER_SOURCE * self._settings.timeout
        self._collect_finished()
        for name, read in self.backend.sources()._asdict().items():
            if read and name not in self._attempts:
                self._attempts[name] = _Attempt(started, _in_thread(name, read))
        self._wait(time.monotonic() + patience)
        self._collect_finished()
        if not self._stop.is_set():
            for name in self._attempts:
                self._monitor(name).failed(TimedOut("the scheduler has not answered yet"))
        return Snapshot(
            scheduler=self.scheduler,
            scheduler_version=self.backend.version and clean_text(self.backend.version),
            ts=started,
            interval=self._settings.interval,
            sources={name: monitor.status for name, monitor in self.monitors.items()},
            **self._values,
        )

    def _wait(self, deadline: float) -> None:
        outcomes = [attempt.outcome for attempt in self._attempts.values()]
        while time.monotonic() < deadline and not self._stop.is_set() and wait(outcomes, 0.5).not_done:
            pass

    def _collect_finished(self) -> None:
        for name, (started, outcome) in list(self._attempts.items()):
            if not outcome.done() or self._stop.is_set():
                continue
            del self._attempts[name]
            try:
                value, losses = outcome.result()
            except NotProvided:
                self.monitors.pop(name, None)
                self._values.pop(name, None)
            except Exception as error:
                self._monitor(name).failed(error)
            else:
                if name == "jobs":
                    self._suspensions.add_to(value, started)
                is_list = isinstance(value, list)
                self._values[name] = self._last_good[name].complete(value, losses.skipped) if is_list else value
                self._monitor(name).succeeded(started, losses)

    def _monitor(self, name: str) -> SourceMonitor:
        return self.monitors.setdefault(name, SourceMonitor(name))


def _in_thread(name: str, read: Callable[[], Any]) -> Future[tuple[Any, Losses]]:
    """An executor's threads would keep the process alive while a reader is stuck."""
    outcome: Future[tuple[Any, Losses]] = Future()

    def run() -> None:
        try:
            with counting() as losses:
                value = read()
                outcome.set_result((within_bounds(value) if isinstance(value, list) else value, losses))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=f"poll-{name}", daemon=True).start()
    return outcome
