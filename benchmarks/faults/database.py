"""The database under test, on a disk of its own, as its administrator sees it."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from benchmarks.faults.disks import small_disk
from tests.archive.helpers import query_archive
from tests.services.postgres import Postgres, postgres_program
from tests.services.processes import run_checked, wait_until

DATABASE_ERRORS = (sqlite3.Error, psycopg.Error, duckdb.Error)


class SqliteFile(contextlib.ExitStack):
    most_sinks = 1

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.disk = self.enter_context(small_disk(directory / "database-disk", "256m"))
        self.url = f"sqlite:///{self.disk}/history.db"
        self._backup = directory / "backup.db"

    def query(self, statement: str) -> list[Any]:
        with contextlib.closing(sqlite3.connect(f"file:{self.disk}/history.db?mode=ro", uri=True, timeout=60)) as db:
            return db.execute(statement).fetchall()

    def back_up(self) -> None:
        _copy(self.disk / "history.db", self._backup)

    def restore(self) -> None:
        """As the `.restore` of SQLite's shell does it, under the running sink."""
        _copy(self._backup, self.disk / "history.db")

    def recover(self) -> None:
        """A file needs no restart."""


def _copy(source: Path, target: Path) -> None:
    with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(target)) as new:
        old.backup(new)


class PostgresDatabase(contextlib.ExitStack):
    most_sinks = 2

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.disk = self.enter_context(small_disk(directory / "database-disk", "256m"))
        server = Postgres(self.disk, {"min_wal_size": "32MB", "max_wal_size": "64MB"})
        self.server = self.enter_context(server)
        self.url = self.server.create_database()
        self._dump = directory / "backup.dump"

    def query(self, statement: str) -> list[Any]:
        with psycopg.connect(self.url) as connection:
            return connection.execute(statement).fetchall()

    def back_up(self) -> None:
        run_checked([postgres_program("pg_dump"), "--format=custom", "--file", self._dump, self.url])

    def restore(self) -> None:
        """Restore into a new database, and give that the old one's name."""
        restored = self.server.create_database()
        run_checked([postgres_program("pg_restore"), "--dbname", restored, self._dump])
        name, new_name = (url.rpartition("/")[2] for url in (self.url, restored))
        with psycopg.connect(self.server.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
            connection.execute(f"ALTER DATABASE {new_name} RENAME TO {name}")

    def recover(self) -> None:
        """Start the server if it has stopped, as it does when its write-ahead log cannot grow."""

        def answers() -> list[Any]:
            self.server.start()
            return self.query("SELECT 1")

        wait_until(answers, 120, "the database to recover", ignore=(psycopg.Error,))


class ParquetArchive(contextlib.ExitStack):
    most_sinks = 2

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.disk = self.enter_context(small_disk(directory / "database-disk", "512m"))
        self._link, self._backup, self._restores = self.disk / "archive", directory / "backup", 0
        (self.disk / "0").mkdir()
        self._link.symlink_to("0")
        self.url = f"parquet://{self._link}"

    def query(self, statement: str) -> list[Any]:
        """Times are given as SQL stores them."""
        for time in ("n.ts", "started", "ended"):
            statement = statement.replace(f" {time},", f" epoch_ms({time}),")
        return list(query_archive(self._link, statement))

    def back_up(self) -> None:
        """The positions are copied first, so that the copy has all that they claim."""
        shutil.rmtree(self._backup, ignore_errors=True)
        for part in sorted(self._link.iterdir()):
            with contextlib.suppress(shutil.Error):  # a note or a draft has gone meanwhile
                shutil.copytree(part, self._backup / part.name)

    def restore(self) -> None:
        old, self._restores = self._link.resolve(), self._restores + 1
        shutil.copytree(self._backup, self.disk / str(self._restores))
        (self.disk / "next").symlink_to(str(self._restores))
        os.replace(self.disk / "next", self._link)
        shutil.rmtree(old, ignore_errors=True)

    def recover(self) -> None:
        """Files need no restart."""


Database = SqliteFile | PostgresDatabase | ParquetArchive
DATABASES: dict[str, type[Database]] = {"sqlite": SqliteFile, "postgres": PostgresDatabase, "parquet": ParquetArchive}
