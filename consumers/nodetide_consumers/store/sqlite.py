"""SQLite: one file, one writer at a time, and readers in any process."""

import os
import re
import sqlite3
import threading
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from string import Template
from typing import Any

import orjson

from nodetide_consumers.store.database import Database, DataRefused, Removed, Row, StoreUnavailable, json_parameter
from nodetide_consumers.store.run_keys import index_terms
from nodetide_consumers.store.sqlite_expiry import expire_rows
from nodetide_consumers.store.sqlite_reserve import DISK_IS_FULL, SpaceReserve
from nodetide_runtime.private_files import make_private_database
from nodetide_schemas.errors import NodetideError

_DIALECT = {
    "serial_key": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "by_time": "",
    "often_updated": "WITHOUT ROWID",
    "postgresql_only": "--",
    "sqlite_only": "",
    "time_of": "strftime('%Y-%m-%d %H:%M:%f',",
    "in_ms": "/ 1000.0, 'unixepoch')",
    "each_held": "json_each(allocations)",
    "held_node": "json_extract(held.value, '$.node')",
}
_SUFFIXES = ("", "-wal", "-shm")
_BUSY_TIMEOUT_S = 30.0
_EXPIRED_AT_ONCE = 2000
# Deleting a sample rewrites a page of an index for each of its jobs, and the write-ahead log must have room for those.
_LOG_BYTES_PER_EXPIRED_ROW = 65_536


class SqliteDatabase(Database):
    row_lock = ""
    bytewise = ""
    greatest = "MAX"
    concatenation = "group_concat"

    def __init__(self, url: str, read_only: bool) -> None:
        path = url.partition(":///")[2]
        if not path or not url.lower().startswith("sqlite:///"):
            raise NodetideError(f"{url} names no file: write sqlite:///relative.db or sqlite:////absolute.db")
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        if self._path.is_dir():
            raise NodetideError(f"{self._path} is a folder: name a file in it")
        self._read_only = read_only
        self._connection: sqlite3.Connection | None = None
        self._opened: list[tuple[int, int] | None] | None = None
        self._closing = threading.Lock()
        self._reserve = SpaceReserve(self._path)
        self._size, self._was_out_of_space = 0, False

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._connect()
            self._opened = self._file_ids()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        if not self._read_only:
            try:
                make_private_database(self._path)
            except OSError as error:
                # A full disk may be freed, so the sink waits for that one.
                failure = StoreUnavailable if error.errno in DISK_IS_FULL else NodetideError
                raise failure(f"cannot make {error.filename}: {error.strerror}") from None
        else:
            self._check_readable()
        uri = f"{self._path.as_uri()}?mode={'ro' if self._read_only else 'rwc'}"
        connection = sqlite3.connect(uri, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)
        try:
            # A server has many readers, and each sort in a query takes as much memory again as the cache.
            connection.execute(f"PRAGMA cache_size = -{8192 if self._read_only else 65536}")
            if not self._read_only:
                connection.execute("PRAGMA journal_mode = WAL")
                # Offsets move after each commit, so a commit must survive a power cut.
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA wal_autocheckpoint = 16000")
                connection.execute("PRAGMA journal_size_limit = 134217728")
            connection.execute("PRAGMA schema_version").fetchall()  # which opens the files beside it too
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _check_readable(self) -> None:
        """SQLite says only that it is unable to open the file."""
        with suppress(PermissionError):
            try:
                self._path.stat()
            except (FileNotFoundError, NotADirectoryError):
                missing = f"there is no history at {self._path}: run `nodetide up` or `nodetide sink` first"
                raise StoreUnavailable(missing) from None
            if os.access(self._path, os.R_OK):
                return
        raise StoreUnavailable(f"{self._path} is private to the user who writes it: share it as docs/security.md says")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._begin("BEGIN IMMEDIATE", writes=not self._read_only):
            self._size = self._size_now()
            yield
            # What does not make the file grow may use the reserve's room. That is how retention frees the disk.
            if (size := self._size_now()) > self._size:
                self._reserve.grow_for(size)

    def snapshot(self) -> AbstractContextManager[None]:
        # Even to connect takes a little room.
        return self._begin("BEGIN", writes=not self._read_only and self._connection is None)

    def _size_now(self) -> int:
        """Return how large the file will be once all of the write-ahead log is in it."""
        return int(self.query("PRAGMA page_count")[0][0] * self.query("PRAGMA page_size")[0][0])

    def _file_ids(self) -> list[tuple[int, int] | None]:
        """Identify the database and the two files that SQLite keeps beside it."""
        return [_file_id(f"{self._path}{suffix}") for suffix in _SUFFIXES]

    def _let_go_if_replaced(self) -> None:
        """SQLite would go on using a file that has been deleted, or that another has been moved over."""
        if self._connection is None or self._opened is None or (found := self._file_ids()) == self._opened:
            return
        if found[0] != self._opened[0] and not self._read_only:
            # SQLite would apply the old file's write-ahead log to the new file, and so corrupt it.
            for suffix, was, now in zip(_SUFFIXES, self._opened, found, strict=True):
                if suffix and was == now:
                    with suppress(OSError):
                        os.unlink(f"{self._path}{suffix}")
        self.close()

    @contextmanager
    def _begin(self, statement: str, *, writes: bool) -> Iterator[None]:
        self._let_go_if_replaced()
        try:
            # A quota does not show as a lack of free space, but only as a failure.
            if writes and (self._was_out_of_space or self._reserve.is_needed()):
                self._was_out_of_space = False
                self._reserve.release()
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._db.execute(statement)
            try:
                yield
                self._db.commit()
            except BaseException:
                self._db.rollback()
                raise
        except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError, UnicodeEncodeError) as error:
            raise DataRefused(f"SQLite refused a value: {error}") from error
        except (sqlite3.Error, OSError) as error:
            if not writes and isinstance(error, OSError):
                raise  # it is from what the reader does with the rows
            self._was_out_of_space = _may_be_out_of_space(error)
            self.close()
            if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                raise NodetideError(f"{self._path} is not a SQLite database") from error
            if str(error).endswith("already exists"):
                raise NodetideError(f"cannot set up {self._path}: {error}; give nodetide a file of its own") from error
            raise StoreUnavailable(f"cannot use {self._path}: {error}") from error
        finally:
            if writes:
                self._reserve.restore(self._size)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        return self._db.execute(sql, parameters).rowcount

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._db.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Sequence[Any], size: int) -> Generator[list[Row], None, None]:
        cursor = self._db.execute(sql, parameters)
        while rows := cursor.fetchmany(size):
            yield rows

    def append(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        self.insert(table, columns, rows)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({','.join('?' * len(columns))}) {on_conflict}"
        return self._db.executemany(sql, rows).rowcount if rows else 0

    def update(self, table: str, keys: Sequence[str], columns: Sequence[str], rows: Sequence[Row]) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        match = " AND ".join(f"{name} = ?" for name in keys)
        split = len(keys)
        self._db.executemany(f"UPDATE {table} SET {changes} WHERE {match}", [row[split:] + row[:split] for row in rows])

    def with_rows(self, name: str, select: str, changes: Sequence[tuple[str, Row]], query: str) -> list[Row]:
        self.execute(f"CREATE TEMPORARY TABLE {name} AS {select}")
        for sql, parameters in changes:
            self.execute(sql, parameters)
        rows = self.query(query)
        self.execute(f"DROP TABLE {name}")
        return rows

    def new_batch(self, cluster: str, first_taken: int, row_count: int, tables_version: int) -> int:
        sql = "INSERT INTO pending_batches (cluster, first_taken, row_count, tables_version) VALUES (?, ?, ?, ?)"
        return self._db.execute(sql, (cluster, first_taken, row_count, tables_version)).lastrowid or 0

    def one_of(self, values: Collection[str]) -> tuple[str, Any]:
        return "IN (SELECT value FROM json_each(?))", json_parameter(list(values))

    def like(self, pieces: Sequence[str]) -> tuple[str, Any]:
        return "GLOB ?", "*".join(re.sub(r"[*?[]", r"[\g<0>]", piece) for piece in pieces)

    def ran_on(self, node: str) -> tuple[str, Any]:
        return "instr(allocations, ?) > 0", f'"node":{orjson.dumps(node).decode()}'

    def erase_deleted(self) -> None:
        try:
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise StoreUnavailable(f"cannot rewrite {self._path}: {error}") from error

    def lock(self, name: str, *, wait: bool = True, shared: bool = False) -> bool:
        return True  # the transaction already excludes every other writer

    def columns(self, table: str) -> dict[str, str]:
        return dict(self.query("SELECT name, lower(type) FROM pragma_table_info(?)", (table,)))

    def run_migration(self, script: str) -> None:
        # executescript would commit first, and a migration must be all or nothing.
        for statement in Template(script).substitute(_DIALECT | index_terms(self.bytewise)).split(";\n"):
            self._db.execute(statement)

    def make_room(self, tables: Sequence[str], times: Iterable[int]) -> None:
        pass

    def expire(self, table: str, cluster: str, before: int) -> Removed:
        most = min(max(1, self._reserve.free_bytes() // _LOG_BYTES_PER_EXPIRED_ROW), _EXPIRED_AT_ONCE)
        return expire_rows(self, table, cluster, before, most)

    def interrupt(self) -> None:
        with self._closing:  # SQLite crashes if a connection is closed while it is being interrupted
            if self._connection is not None:
                self._connection.interrupt()

    def close(self) -> None:
        with self._closing:
            if self._connection is not None:
                self._connection.close()
                self._connection = self._opened = None


def _may_be_out_of_space(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, OSError) or name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def _file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
