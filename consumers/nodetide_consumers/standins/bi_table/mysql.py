"""A connection to MySQL or MariaDB, made again after a failure."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.cursors import Cursor

from nodetide_consumers.store import DataRefused, StoreUnavailable
from nodetide_runtime.secrets import redact, remember_secret
from nodetide_schemas.errors import NodetideError

_URL_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
# A frozen sink must not keep its lock from the one that takes over.
_SESSION = "SET SESSION wait_timeout = 60"


class MysqlConnection:
    def __init__(self, url: str, password: str | None) -> None:
        self.where = redact(url)
        self._options = _parse(url)
        if password:
            self._options["password"] = password
        self._connection: pymysql.Connection[Cursor] | None = None

    @contextmanager
    def exclusive_transaction(self) -> Iterator[Cursor]:
        """Give a cursor that no other sink of this database runs beside, and commit on leaving."""
        try:
            connection = self._connect()
            cursor = connection.cursor()
            cursor.execute("SELECT GET_LOCK(CONCAT('nodetide ', SHA1(DATABASE())), 10)")
            if cursor.fetchone() != (1,):
                raise StoreUnavailable(f"another sink is holding {self.where}")
            connection.begin()
            yield cursor
            connection.commit()
            cursor.execute("DO RELEASE_LOCK(CONCAT('nodetide ', SHA1(DATABASE())))")
        except BaseException as error:
            self.close()  # which rolls back, and frees the lock
            if isinstance(error, pymysql.DataError | pymysql.IntegrityError):
                raise DataRefused(f"MySQL refused a value: {error.args[-1]}") from error
            if isinstance(error, pymysql.Error | OSError):
                raise StoreUnavailable(redact(f"cannot use {self.where}: {error.args[-1]}")) from error
            raise

    def _connect(self) -> "pymysql.Connection[Cursor]":
        if self._connection is not None:
            with suppress(pymysql.Error):
                self._connection.cursor().execute("DO 0")
                return self._connection
            self.close()
        timeouts: dict[str, Any] = {"connect_timeout": 10, "read_timeout": 120, "write_timeout": 120}
        self._connection = pymysql.connect(charset="utf8mb4", init_command=_SESSION, **timeouts, **self._options)
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            with suppress(pymysql.Error):
                self._connection.close()
            self._connection = None


def _parse(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
    except ValueError:
        raise NodetideError(f"{redact(url)} is not a MySQL URL: percent-encode any odd characters") from None
    if not parts.path.strip("/"):
        raise NodetideError(f"{redact(url)} names no database: write mysql://USER@HOST/NAME")
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    if unknown := sorted(options.keys() - set(_URL_OPTIONS)):
        raise NodetideError(f"a MySQL URL has no option {unknown[0]!r}: it takes {', '.join(_URL_OPTIONS)}")
    if "ssl_ca" in options:
        options |= {"ssl_verify_cert": True, "ssl_verify_identity": True}
    password = unquote(parts.password or "")
    remember_secret(password)
    user = parts.username and unquote(parts.username)
    database = unquote(parts.path.strip("/"))
    return {"host": parts.hostname, "port": port, "user": user, "password": password, "database": database, **options}
