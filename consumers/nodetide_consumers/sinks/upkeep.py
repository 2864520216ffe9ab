"""When a store's roll-ups and retention are done, and what is said of them."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from nodetide_consumers.store import DataRefused, Store, StoreUnavailable
from nodetide_consumers.store.aggregates import ROLLUP_MS
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.wording import duration, utc_time
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.sink import SinkSettings

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 15.0
_EXPIRE_EVERY_MS = 3_600_000
_EXPIRE_FOR_S = 1.0
_FEW_ROWS = 2000
_STRAGGLERS_MS = 10_000


class Upkeep:
    """Roll-ups and retention each have their own turn, so that neither can stop the other."""

    def __init__(self, store: Store, settings: SinkSettings) -> None:
        self._store, self._settings = store, settings
        self._tasks: dict[str, Callable[[], bool]] = {"roll-ups": self._roll_up, "retention": self._expire}
        self._due = dict.fromkeys(self._tasks, 0.0)
        self._failures: dict[str, str] = {}
        self._expired_at: int | None = None

    def do_due(self) -> str | None:
        """Do a bounded piece of each task that is due. Return what fails, until it has worked again."""
        due = [name for name in self._tasks if time.monotonic() >= self._due[name]]
        for name in due:
            more = False
            try:
                more = self._tasks[name]()
                self._failures.pop(name, None)
            except (StoreUnavailable, DataRefused) as error:
                self._failures[name] = f"{name} failed: {error}"
            self._due[name] = time.monotonic() + (0 if more else _CHECK_EVERY_S)
        problem = "; ".join(self._failures.values()) or None
        if due:
            with suppress(StoreUnavailable, DataRefused):  # the sink's readiness says it too
                self._store.note_upkeep_error(problem)
        return problem

    def retry_failed(self) -> None:
        self._due |= dict.fromkeys(self._failures, 0.0)

    def finish(self) -> None:
        with suppress(NodetideError):  # what stays pending is rolled up at the next start
            if self._store.pending_rows() <= _FEW_ROWS:
                self._store.roll_up()

    def close(self) -> None:
        """Do nothing, since the store is the caller's."""

    def _roll_up(self) -> bool:
        # A small cluster's reports may as well be fresh. A large one waits, so as to write each roll-up row once.
        if self._store.pending_rows() <= _FEW_ROWS:
            return self._store.roll_up()
        # By a slow clock alone, no sample would ever be old enough.
        present = max([now_ms(), *(at.appended for at in self._store.positions().values())])
        return self._store.roll_up((present - _STRAGGLERS_MS) // ROLLUP_MS * ROLLUP_MS)

    def _expire(self) -> bool:
        host = now_ms()
        if (timeline := self._store.timeline(host)) is None:
            return False
        present = min(host, timeline.present)
        if self._expired_at is not None and abs(present - self._expired_at) < _EXPIRE_EVERY_MS:
            return False
        ages = (int(days * DAY_MS) for days in (self._settings.raw_days, self._settings.rollup_days))
        raw_before, rollups_before = (min(timeline.ago(age), host - age) for age in ages)
        more = self._remove(raw_before, rollups_before)
        if not more:
            self._store.save_timeline()
            self._expired_at = present
            if host - present > DAY_MS:
                lead = duration((host - present) / 1000)
                log.warning("this machine's clock is %s ahead of the latest message, so retention ignores it", lead)
        return more

    def _remove(self, raw_before: int, rollups_before: int) -> bool:
        counts: Counter[str] = Counter()
        deadline, more = time.monotonic() + _EXPIRE_FOR_S, True
        try:
            while more and time.monotonic() < deadline:
                removed, more = self._store.expire(raw_before, rollups_before)
                counts += removed
        finally:
            if counts:
                what = ", ".join(f"{count:,} {name}" for name, count in counts.items())
                kept = f"samples from {utc_time(raw_before)} and roll-ups from {utc_time(rollups_before)}"
                log.info("retention keeps %s, and has removed %s", kept, what)
        return more


class BackgroundUpkeep:
    """The same on a connection and in a thread of its own, so that storing goes on during a long roll-up."""

    def __init__(self, store: Store, settings: SinkSettings) -> None:
        self._store, self._upkeep = store, Upkeep(store, settings)
        self._wanted = threading.Event()
        self._is_closed = self._was_away = False
        self._problem: str | None = None
        self._failure: BaseException | None = None
        # A call to a frozen database cannot be interrupted, and must not keep the process alive.
        threading.Thread(target=self._run, name="sink-upkeep", daemon=True).start()

    def do_due(self) -> str | None:
        """Have what is due begun, and return what has failed so far."""
        if self._failure:
            raise self._failure
        self._wanted.set()
        return self._problem

    def retry_failed(self) -> None:
        self._was_away = True

    def finish(self) -> None:
        self._upkeep.finish()

    def close(self) -> None:
        self._is_closed = True
        self._wanted.set()

    def _run(self) -> None:
        try:
            with self._store:
                while not self._is_closed and self._wanted.wait() and not self._is_closed:
                    if self._was_away:
                        self._was_away = False
                        self._store.close()  # the outage has broken its connection too, and it makes another
                        self._upkeep.retry_failed()
                    self._problem = self._upkeep.do_due()
                    self._wanted.clear()
        except BaseException as error:
            self._failure = error
