"""An archive as a sink's target. Its positions move only when files are written, so Kafka keeps what is in memory."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from nodetide_consumers.archive import notes
from nodetide_consumers.archive.archive import Archive, date_of, shard_of
from nodetide_consumers.archive.buffer import Buffer
from nodetide_consumers.archive.forgetting import forget
from nodetide_consumers.archive.rows import sample_rows
from nodetide_consumers.archive.tables import NODES, SAMPLE_TABLES
from nodetide_consumers.store import StoreUnavailable
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.store.placement import NodeClocks
from nodetide_consumers.store.positions import Positions, StoreDeleted, StorePosition, StoreWentBack, check_not_behind
from nodetide_consumers.store.runs import finished_row
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.target import Received
from nodetide_runtime.transport import Partition
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, Sample
from nodetide_schemas.scheduler import FinishedRun
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import JOBS, SAMPLES, Topic

log = logging.getLogger(__name__)

# The wait doubles with each flush, so that a new archive shows its first rows at once and its later files are large.
_FIRST_WAIT_S = 5.0
_LOOK_EVERY_S = 5.0
_EXPIRE_EVERY_S = 3600.0
_RETRY_EXPIRY_S = 60.0


class ArchiveTarget:
    topics: Sequence[Topic] = (SAMPLES, JOBS)
    finish_s = 20.0

    def __init__(self, settings: Settings) -> None:
        # Arrow's own allocator hands pages back and faults them in again, which costs a tenth of the sink's time.
        pa.set_memory_pool(pa.system_memory_pool())
        self._settings = settings.sink
        self._archive = Archive(settings.store or "", settings.cluster)
        self._id = ""
        self._topic_ids: Mapping[str, str] = {}
        self.positions: Positions = {}
        self._clocks = NodeClocks()
        self._wait_s = _FIRST_WAIT_S
        self._next_look = self._next_expiry = 0.0
        self._expiry_problem: str | None = None
        self._begin_buffer()

    def _begin_buffer(self) -> None:
        self._buffer = Buffer()
        self._reached: dict[Partition, StorePosition] = {}
        self._samples = self._stored = 0
        self._due: float | None = None
        self._quiet_from = 0.0

    def open(self) -> str:
        if self._due is not None:
            # The topics may have been made anew, and then these rows are nowhere else. Writing rows is always safe.
            self._archive.create()
            self._buffer.flush(self._archive)
        self._begin_buffer()
        self._id, self.positions = self._archive.create(), {}
        return self._id

    def follow(self, topic_ids: Mapping[str, str], inherited: Mapping[Partition, int]) -> Positions:
        gone, self._topic_ids = notes.drop_other_topics(self._archive, topic_ids), topic_ids
        self.positions = notes.read_positions(self._archive, self._topic_ids)
        return gone

    def write(self, records: Sequence[Received], reached: Positions | None = None) -> Written:
        """All that can fail comes first, so that trying again does not hold the records twice."""
        now, written = time.monotonic(), Written()
        is_quiet = not records and now >= self._quiet_from
        if self._due is not None and (now >= self._due or is_quiet or self._buffer.is_full):
            written = self.flush()
        elif now >= self._next_look:
            self._look()
        longest_interval = self._hold(records)
        moves = {key: at for key, at in (reached or {}).items() if at.is_past(self.positions.get(key))}
        self._reached |= moves
        if records or moves:
            self._due = self._due or now + min(self._wait_s, self._settings.archive_flush_s)
        if records:
            quiet_for = max(CURRENT_FOR_INTERVALS * longest_interval, _FIRST_WAIT_S)
            self._quiet_from = max(self._quiet_from, time.monotonic() + quiet_for)
        return written

    def _hold(self, records: Sequence[Received]) -> float:
        """Return how long the next of such records may take to come."""
        interval = 0.0
        for content, appended in records:
            if isinstance(content, Sample):
                taken = self._clocks.place(content, appended)
                for table, rows in sample_rows(content, taken).items():
                    self._buffer.add(table, taken // DAY_MS, shard_of(rows[0][1]), rows)
                self._samples += 1
                interval = max(interval, content.interval)
            elif isinstance(content, FinishedRun):
                self._buffer.add_runs([finished_row(self._archive.cluster, content)])
                interval = max(interval, self._wait_s / CURRENT_FOR_INTERVALS)
        return interval

    def flush(self) -> Written:
        if self._due is None:
            return Written()
        self._look()
        self._stored += self._buffer.flush(self._archive)[NODES.name]
        self._look()  # a restore meanwhile may have taken some of the new files
        self.positions = notes.move_positions(self._archive, self._topic_ids, self._reached)
        written = Written(self._stored, self._samples - self._stored)
        self._wait_s = min(2 * self._wait_s, self._settings.archive_flush_s)
        self._begin_buffer()
        return written

    def _look(self) -> None:
        identity = self._archive.identity()
        if identity != self._id:
            raise (
                StoreWentBack("another archive has taken its place")
                if identity
                else StoreDeleted("the archive is gone")
            )
        stored = notes.read_positions(self._archive, self._topic_ids)
        try:
            check_not_behind(stored, self.positions)
        except StoreWentBack:
            # A listing may miss both the old and the new note of a position that another sink is moving.
            check_not_behind(stored := notes.read_positions(self._archive, self._topic_ids), self.positions)
        self.positions, self._next_look = stored, time.monotonic() + _LOOK_EVERY_S

    def maintain(self, *, after_outage: bool = False) -> str | None:
        days = self._settings.archive_days
        if days is not None and self.positions and (after_outage or time.monotonic() >= self._next_expiry):
            try:
                self._expire(days)
                self._expiry_problem = None
            except StoreUnavailable as error:
                self._expiry_problem = f"retention failed: {error}"
            self._next_expiry = time.monotonic() + (_RETRY_EXPIRY_S if self._expiry_problem else _EXPIRE_EVERY_S)
        return self._expiry_problem

    def _expire(self, days: float) -> None:
        """The present is the earlier of this machine's clock and the broker's, so one wrong clock deletes nothing."""
        present = min(now_ms(), max(at.appended for at in self.positions.values()))
        first_kept = int(present - days * DAY_MS) // DAY_MS
        for table in reversed(SAMPLE_TABLES.values()):
            for day in self._archive.days(table, until=first_kept * DAY_MS):
                self._archive.folder.delete_folder(self._archive.day_folder(table, day))
                log.info("retention has removed the %s of %s", table.name, date_of(day))

    def forget(self, user: str) -> Counter[str]:
        return forget(self._archive, user)

    def close(self) -> None:
        pass
