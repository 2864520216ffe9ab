"""nodetide's own tables as a sink's target, with their roll-ups and retention."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from nodetide_consumers.store import Store, open_store
from nodetide_consumers.store.aggregates import ROLLUP_MS
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, SCHEDULER, Topic

_ROLL_UP_EVERY_S = 15.0
_EXPIRE_EVERY_S = 3600.0
_FEW_ROWS = 2000
_STRAGGLERS_MS = 10_000


class StoreTarget:
    topics: Sequence[Topic] = (SAMPLES, SCHEDULER, JOBS, FINDINGS)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._next_roll_up = self._next_expiry = 0.0

    @cached_property
    def _store(self) -> Store:
        settings = self._settings
        return open_store(settings.store, settings.cluster, password_file=settings.sink.password_file)

    def open(self) -> str:
        return self._store.id

    def write(self, records: Sequence[Received]) -> Written:
        store = self._store
        for content, taken in records:
            if isinstance(content, Snapshot):
                store.write_snapshot(content, taken)
        if findings := [content for content, _ in records if isinstance(content, Finding)]:
            store.write_findings(findings)
        if runs := [content for content, _ in records if isinstance(content, FinishedRun)]:
            store.write_runs(runs)
        # Samples go last: were a later write to fail, the retry would take them for duplicates and report no gaps.
        return store.write_samples((content, appended) for content, appended in records if isinstance(content, Sample))

    def maintain(self) -> None:
        now = time.monotonic()
        if now >= self._next_roll_up:
            self._next_roll_up = now + _ROLL_UP_EVERY_S
            if self._roll_up():
                self._next_roll_up = now
        elif now >= self._next_expiry:
            self._next_expiry = now + _EXPIRE_EVERY_S
            keep = self._settings.sink
            if self._store.expire(now_ms() - int(keep.raw_days * DAY_MS), now_ms() - int(keep.rollup_days * DAY_MS)):
                self._next_expiry = now

    def _roll_up(self) -> bool:
        # A small cluster's reports may as well be fresh. A large one waits, so as to write each roll-up row once.
        if self._store.pending_rows() <= _FEW_ROWS:
            return self._store.roll_up()
        return self._store.roll_up((now_ms() - _STRAGGLERS_MS) // ROLLUP_MS * ROLLUP_MS)

    def close(self) -> None:
        if "_store" in vars(self):
            with suppress(NodetideError):  # what stays pending is rolled up at the next start
                if self._store.pending_rows() <= _FEW_ROWS:
                    self._store.roll_up()
            self._store.close()
