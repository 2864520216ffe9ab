"""The log's file. Any number of processes append to it and read it at once."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from nodetide_runtime.private_files import make_private_database
from nodetide_runtime.transport.errors import Cause, TransportError
from nodetide_runtime.transport.reading import Message
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.topics import Topic

_VERSION = 1
_TABLES = (
    # A time that is NULL means never.
    "CREATE TABLE topics (topic TEXT PRIMARY KEY, next_offset INTEGER NOT NULL, delete_after, compact_after, id TEXT)",
    "CREATE TABLE messages (topic TEXT, position INTEGER, appended INTEGER, size INTEGER, compacts INTEGER,"
    " key BLOB, headers BLOB, value BLOB)",
    # With the last two columns, seeking and trimming never have to read the messages themselves.
    "CREATE UNIQUE INDEX by_position ON messages (topic, position, appended, size)",
    "CREATE INDEX by_key ON messages (topic, key, position) WHERE compacts",
    "CREATE TABLE offsets (reader_group TEXT, topic TEXT, position INTEGER, PRIMARY KEY (reader_group, topic))",
    f"PRAGMA user_version = {_VERSION}",
)
_BUSY_TIMEOUT_S = 30.0
_BYTES_PER_READ = 4 * 2**20

_decode_headers = msgspec.json.Decoder(dict[str, bytes]).decode


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes] | None


class LogFile:
    """One connection, for one thread at a time. It is made on first use, and again after a failure."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._connection: sqlite3.Connection | None = None

    def create_topics(self, topics: Mapping[str, Topic]) -> set[str]:
        """Make the file and the topics that are missing, and return the names of those topics."""
        try:
            make_private_database(self.path)
        except OSError as error:
            raise NodetideError(f"cannot make the local log {self.path}: {error.strerror}") from None
        with self.transaction("BEGIN IMMEDIATE") as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                for statement in _TABLES:
                    db.execute(statement)
            missing = topics.keys() - {name for (name,) in db.execute("SELECT topic FROM topics")}
            for name in missing:
                config = topics[name].config
                # As in Kafka, a message is safe from compaction until its segment has closed.
                compact_after = int(config["segment.ms"]) if topics[name].is_compacted else None
                delete_after = int(config["retention.ms"]) if "retention.ms" in config else None
                sql = "INSERT INTO topics VALUES (?, 0, ?, ?, hex(randomblob(16)))"
                db.execute(sql, (name, delete_after, compact_after))
        return missing

    def append(self, messages: Sequence[Outgoing]) -> tuple[int, set[str]]:
        """Store the messages durably. Return when, and the topics that exist: messages for others are left out."""
        with self.transaction("BEGIN IMMEDIATE") as db:
            found = db.execute("SELECT topic, next_offset, compact_after IS NOT NULL FROM topics").fetchall()
            offsets, compacts = {row[0]: row[1] for row in found}, {row[0]: row[2] for row in found}
            appended, rows = now_ms(), []
            for topic, key, value, headers in messages:
                if topic in offsets:
                    extras = msgspec.json.encode(headers) if headers else None
                    rows.append(
                        (topic, offsets[topic], appended, len(value or b""), compacts[topic], key, extras, value)
                    )
                    offsets[topic] += 1
            db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany("UPDATE topics SET next_offset = ?2 WHERE topic = ?1", offsets.items())
        return appended, set(offsets)

    def read(self, starts: Mapping[str, int], most: int) -> tuple[dict[str, list[Message]], dict[str, int]]:
        """Return up to `most` messages of each topic from its offset on, and the end of every topic."""
        sql = "SELECT position, appended, key, value, headers FROM messages WHERE topic = ? AND position >= ?"
        found: dict[str, list[Message]] = {}
        with self.transaction() as db:
            ends = dict(db.execute("SELECT topic, next_offset FROM topics"))
            for topic, start in starts.items():
                messages, room = found.setdefault(topic, []), _BYTES_PER_READ
                rows = db.execute(f"{sql} ORDER BY position LIMIT ?", (topic, start, most))
                for offset, appended, key, value, headers in rows:
                    messages.append(
                        Message(topic, 0, offset, appended, key, value, headers and _decode_headers(headers))
                    )
                    if (room := room - len(value or b"")) <= 0:
                        break
                rows.close()
        return found, ends

    def topic_ids(self) -> dict[str, str]:
        with self.transaction() as db:
            return dict(db.execute("SELECT topic, id FROM topics"))

    def span(self, topic: str) -> range:
        sql = "SELECT (SELECT MIN(position) FROM messages WHERE topic = ?1), next_offset FROM topics WHERE topic = ?1"
        with self.transaction() as db:
            row = db.execute(sql, (topic,)).fetchone()
        if row is None:
            raise self.no_topic(topic)
        return range(row[1] if row[0] is None else row[0], row[1])

    def offset_at(self, topic: str, moment: int) -> int | None:
        sql = "SELECT position FROM messages WHERE topic = ? AND appended >= ? ORDER BY position LIMIT 1"
        with self.transaction() as db:
            return next((offset for (offset,) in db.execute(sql, (topic, moment)).fetchall()), None)

    def committed(self, group: str) -> dict[str, int]:
        with self.transaction() as db:
            return dict(db.execute("SELECT topic, position FROM offsets WHERE reader_group = ?", (group,)))

    def commit(self, group: str, offsets: Mapping[str, int]) -> None:
        with self.transaction("BEGIN IMMEDIATE") as db:
            db.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", [(group, *each) for each in offsets.items()])

    def no_topic(self, topic: str) -> TransportError:
        text = f"the local log {self.path} has no topic {topic}: check --cluster, or run `nodetide topics`"
        return TransportError(text, Cause.NO_TOPIC)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        try:
            db = self._connection = self._connection or self._connect()
            with db:
                db.execute(begin)
                yield db
        except sqlite3.Error as error:
            self.close()
            is_damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
            cure = "; delete it, which loses only what was not yet in the history" if is_damaged else ""
            raise TransportError(f"cannot use the local log {self.path}: {error}{cure}", Cause.DISCONNECTED) from None

    def _connect(self) -> sqlite3.Connection:
        if not os.access(self.path, os.R_OK | os.W_OK):
            raise sqlite3.OperationalError("it is not there, or is another user's")
        uri = f"{self.path.as_uri()}?mode=rw"
        db = sqlite3.connect(uri, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)
        try:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise sqlite3.OperationalError(f"it has version {version}, and this release reads {_VERSION}: upgrade")
            db.execute("PRAGMA journal_mode = WAL")
            # An agent lets go of a sample once it is acknowledged, so an append must survive a power cut.
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA journal_size_limit = 16777216")
            # Some builds overwrite what is deleted, which would double what a full log writes.
            db.execute("PRAGMA secure_delete = OFF")
        except sqlite3.Error:
            db.close()
            raise
        return db
