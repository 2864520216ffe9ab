"""Keeps the log within its topics' retention and its own cap."""

import sqlite3

from nodetide_runtime.transport.local.log_file import LogFile

# A reader that is this far behind would miss that a key is gone. It is Kafka's default too.
_KEEP_TOMBSTONES_MS = 86_400_000
# Room is made in steps of this share of the cap, so that not every append has to.
_STEP = 0.1


def expire(log: LogFile, now: int) -> None:
    """Delete and compact what is old enough for it."""
    with log.transaction("BEGIN IMMEDIATE") as db:
        for topic, delete_after, compact_after in db.execute(
            "SELECT topic, delete_after, compact_after FROM topics"
        ).fetchall():
            if delete_after is not None:
                db.execute("DELETE FROM messages WHERE topic = ? AND appended < ?", (topic, now - delete_after))
            if compact_after is not None:
                _compact(db, topic, now - compact_after)
                sql = "DELETE FROM messages WHERE topic = ? AND appended < ? AND size = 0"
                db.execute(sql, (topic, now - max(compact_after, _KEEP_TOMBSTONES_MS)))


def keep_within(log: LogFile, cap: int, now: int) -> None:
    """Make room at the cost of the largest topic, so that a flood of samples never pushes out finished jobs."""
    with log.transaction() as db:
        if _bytes_used(db) <= cap:
            return
    with log.transaction("BEGIN IMMEDIATE") as db:
        compacted: set[str] = set()
        while _bytes_used(db) > cap * (1 - _STEP / 2):
            sizes = db.execute(
                "SELECT topic, compact_after IS NOT NULL, (SELECT TOTAL(size) FROM messages WHERE topic = topics.topic)"
                " FROM topics ORDER BY 3 DESC"
            ).fetchall()
            # A key's latest value is never dropped, so a compacted topic has nothing more to give.
            largest = next((row for row in sizes if row[2] and row[0] not in compacted), None)
            if largest is None:
                return
            topic, compacts, size = largest
            if compacts:
                _compact(db, topic, now + 1)
                compacted.add(topic)
            else:
                _drop_oldest(db, topic, min(cap * _STEP, size / 2))


def _bytes_used(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _compact(db: sqlite3.Connection, topic: str, before: int) -> None:
    latest = "SELECT MAX(position) FROM messages AS later WHERE compacts AND topic = ?1 AND later.key = messages.key"
    db.execute(f"DELETE FROM messages WHERE topic = ?1 AND appended < ?2 AND position < ({latest})", (topic, before))


def _drop_oldest(db: sqlite3.Connection, topic: str, byte_count: float) -> None:
    oldest = db.execute("SELECT position, size FROM messages WHERE topic = ? ORDER BY position", (topic,))
    last = -1
    while byte_count > 0 and (row := oldest.fetchone()):
        last, byte_count = row[0], byte_count - row[1]
    oldest.close()
    db.execute("DELETE FROM messages WHERE topic = ? AND position <= ?", (topic, last))
