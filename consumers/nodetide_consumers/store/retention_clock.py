"""The time by which retention judges a row's age. No one clock can move it far ahead.

It is the earlier of this machine's time and a witness: the broker's latest stamp, or the time last believed plus what
the monotonic clock has run since. Where the broker shares this machine's clock, as under `nodetide up`, both can jump
together. So a leap of over a day does not count towards any row's age, whether a wrong clock or a long stop caused it.
"""

import time
from typing import NamedTuple

import msgspec

from nodetide_consumers.store.database import DAY_MS, Database
from nodetide_schemas.codec import encode

_LONGEST_STEP_MS = DAY_MS
_MAX_LEAPS = 1000
_decode_leaps = msgspec.json.Decoder(tuple[tuple[int, int], ...]).decode


class TrustedTime(NamedTuple):
    present: int
    leaps: tuple[tuple[int, int], ...] = ()
    """From when to when the time has jumped, oldest first."""

    def moved_on(self, host: int, elapsed: int, appended: int) -> "TrustedTime":
        """Return it as it is `elapsed` later, given this machine's time and the broker's latest stamp."""
        for index, (start, end) in enumerate(self.leaps):
            if start - _LONGEST_STEP_MS <= host < end - _LONGEST_STEP_MS:
                # The clock that leapt has been put right.
                return TrustedTime(start, self.leaps[:index]).moved_on(host, 0, appended)
        expected = self.present + elapsed
        # It never goes back otherwise, or a clock that was slow for a while would seem to leap when it is put right.
        present = max(self.present, min(host, max(expected, appended)))
        if present - expected <= _LONGEST_STEP_MS:
            return TrustedTime(present, self.leaps)
        return TrustedTime(present, (*self.leaps, (expected, present))[-_MAX_LEAPS:])

    def ago(self, age: int) -> int:
        """Return the time before which rows are older than `age`."""
        moment = self.present - age
        for start, end in reversed(self.leaps):
            if moment < end:
                moment -= end - start
        return moment


class RetentionClock:
    """Sinks share the timeline through the store, and each carries it forward by its own monotonic clock."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._timeline: TrustedTime | None = None
        self._read_at = time.monotonic()

    def read(self, db: Database, host: int) -> TrustedTime | None:
        """Return the timeline, or None while this machine's clock is the only one that the store has met."""
        sql = "SELECT COALESCE(MAX(appended), 0) FROM sink_positions WHERE cluster = ?"
        appended = db.query(sql, (self._cluster,))[0][0]
        sql = "SELECT retention_time, clock_leaps FROM clusters WHERE cluster = ? AND retention_time IS NOT NULL"
        stored = [
            TrustedTime(present, _decode_leaps(leaps or "[]")) for present, leaps in db.query(sql, (self._cluster,))
        ]
        now = time.monotonic()
        if self._timeline:
            self._timeline = self._timeline.moved_on(host, int((now - self._read_at) * 1000), appended)
        elif stored:
            self._timeline = stored[0].moved_on(host, 0, appended)
        elif appended:
            self._timeline = TrustedTime(min(host, appended))
        self._read_at = now
        return self._timeline

    def save(self, db: Database) -> None:
        if self._timeline:
            present, leaps = self._timeline
            sql = "UPDATE clusters SET retention_time = ?, clock_leaps = ? WHERE cluster = ?"
            db.execute(sql, (present, encode(leaps).decode(), self._cluster))
