"""PostgreSQL: COPY, and tables cut by time."""

import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from string import Template
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from nodetide_consumers.store.database import Database, DataRefused, Removed, Row, StoreUnavailable, json_parameter
from nodetide_consumers.store.postgres_time import Hypertables, Partitions, expired_pieces, holds_other_clusters
from nodetide_consumers.store.run_keys import NODE_NAMES, index_terms
from nodetide_runtime.secrets import redact, remember_secret
from nodetide_schemas.errors import NodetideError

_DIALECT = {
    "serial_key": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "often_updated": "WITH (fillfactor = 50)",
    "postgresql_only": "",
    "sqlite_only": "--",
    "time_of": "to_timestamp(",
    "in_ms": "/ 1000.0)",
    "each_held": f"jsonb_array_elements_text({NODE_NAMES})",
    "held_node": "held.value",
}
# A server that has gone without closing the connection is noticed within a minute. The URL may override these.
_CONNECTION_DEFAULTS = {
    "application_name": "nodetide",
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 50_000,
}
_SESSION = "SET jit = off; SET work_mem = '64MB'; SET random_page_cost = 1.5; SET client_min_messages = warning"
_WRITER_SESSION = (
    # A frozen sink must not keep its locks from the one that takes over.
    "SET idle_in_transaction_session_timeout = '60s'; SET default_transaction_isolation = 'read committed';"
    # Offsets move after each commit, so a commit must survive a crash.
    " SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_READERS_OF_RUNS = (
    "SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
    " FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass('runs') AND privilege_type = 'SELECT'"
)
# The server refuses a jsonb value of over 256 MiB, and numbers take up to six times their text in it.
_JSON_AT_ONCE = 32 << 20
_ROWS_AT_ONCE = 20_000
_REFUSALS = (psycopg.DataError, psycopg.IntegrityError, errors.ProgramLimitExceeded, UnicodeEncodeError)


class _PlainNumbers(Loader):
    """Gives a sum of integers as an int, and any other NUMERIC as a float, as SQLite does."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class PostgresDatabase(Database):
    row_lock = "FOR UPDATE"
    bytewise = 'COLLATE "C"'
    greatest = "GREATEST"
    concatenation = "string_agg"

    def __init__(self, url: str, read_only: bool, password: str | None) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's own message quotes the URL, password and all.
            raise NodetideError(f"{redact(url)} is not a PostgreSQL URL: percent-encode any odd characters") from None
        remember_secret(str(given.get("password", "")))
        self._options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **given, "client_encoding": "UTF8"}
        if password:
            self._options["password"] = password
        self._where = redact(url)
        self._read_only = read_only
        self._connection: psycopg.Connection[Row] | None = None
        self._types: dict[str, dict[str, str]] = {}
        self._layout: Partitions | Hypertables | None = None

    @property
    def _db(self) -> psycopg.Connection[Row]:
        if self._connection is None:
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
            self._connection.adapters.register_loader("numeric", _PlainNumbers)
            self._connection.execute(_SESSION if self._read_only else f"{_SESSION}; {_WRITER_SESSION}")
        return self._connection

    def transaction(self) -> AbstractContextManager[None]:
        return self._begin("BEGIN READ ONLY" if self._read_only else "BEGIN")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextmanager
    def _begin(self, statement: str) -> Iterator[None]:
        try:
            self._execute_first(statement)
            yield
            self._db.execute("COMMIT")
        except BaseException as error:
            self.close()  # which rolls back, and forgets all that was cached about the server
            # A partition that another sink has just expired shows as a failed check, and is made again next time.
            if isinstance(error, _REFUSALS) and not isinstance(error, errors.CheckViolation):
                raise DataRefused(f"PostgreSQL refused a value: {_first_line(error)}") from error
            if isinstance(error, errors.DuplicateTable):
                advice = "give nodetide a database or a schema of its own"
                raise NodetideError(f"cannot set up {self._where}: {_first_line(error)}; {advice}") from error
            if isinstance(error, psycopg.Error):
                raise StoreUnavailable(f"cannot use {self._where}: {_first_line(error)}") from error
            raise

    def _execute_first(self, statement: str) -> None:
        was_connected = self._connection is not None
        try:
            self._db.execute(statement)
        except psycopg.OperationalError:
            if not was_connected:
                raise
            self.close()  # the server went away while the connection was idle, and may be back
            self._db.execute(statement)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        return self._db.execute(*_bind(sql, parameters)).rowcount

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._db.execute(*_bind(sql, parameters)).fetchall()

    def stream(self, sql: str, parameters: Sequence[Any], size: int) -> Generator[list[Row], None, None]:
        with self._db.cursor("nodetide_stream") as cursor:
            cursor.execute(*_bind(sql, parameters))
            while rows := cursor.fetchmany(size):
                yield rows

    def append(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        if not rows:
            return
        types = self._column_types(table)
        with self._db.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([types[name] for name in columns])
            for row in rows:
                copy.write_row(row)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        if not rows:
            return 0
        select = self._select_rows(table, columns)
        return self._execute_for_rows(f"INSERT INTO {table} ({', '.join(columns)}) {select} {on_conflict}", rows)

    def update(self, table: str, keys: Sequence[str], columns: Sequence[str], rows: Sequence[Row]) -> None:
        if not rows:
            return
        # Finding each row's address first makes the plan an index probe a row, whatever the statistics say.
        match = " AND ".join(f"stored.{name} = given.{name}" for name in keys)
        self._execute_for_rows(
            f"WITH found AS MATERIALIZED (SELECT (SELECT ctid FROM {table} AS stored WHERE {match}) AS address, *"
            f" FROM ({self._select_rows(table, (*keys, *columns))}) AS given)"
            f" UPDATE {table} SET {', '.join(f'{name} = found.{name}' for name in columns)}"
            f" FROM found WHERE {table}.ctid = found.address",
            rows,
        )

    def _execute_for_rows(self, sql: str, rows: Sequence[Row]) -> int:
        """Run a statement whose one parameter is rows as JSON. Rows too many or too large for that go in halves."""
        if len(rows) <= _ROWS_AT_ONCE:
            text = json_parameter(rows)
            if len(text) <= _JSON_AT_ONCE or len(rows) == 1:
                return self.execute(sql, (text,))
        half = len(rows) // 2
        return self._execute_for_rows(sql, rows[:half]) + self._execute_for_rows(sql, rows[half:])

    def _select_rows(self, table: str, columns: Sequence[str]) -> str:
        """Return a SELECT of the rows in one JSON parameter."""
        types = self._column_types(table)
        values = (
            f"ARRAY(SELECT jsonb_array_elements_text(NULLIF(r->{index}, 'null')))::{types[name]} AS {name}"
            if types[name].endswith("[]")
            else f"(r->>{index})::{types[name]} AS {name}"
            for index, name in enumerate(columns)
        )
        return f"SELECT {', '.join(values)} FROM jsonb_array_elements(?::jsonb) AS r"

    def _column_types(self, table: str) -> dict[str, str]:
        if table not in self._types:
            self._types[table] = self.columns(table)
        return self._types[table]

    def with_rows(self, name: str, select: str, changes: Sequence[tuple[str, Row]], query: str) -> list[Row]:
        # A temporary table would need a privilege that sites often withhold.
        steps = "".join(f", change_{number} AS ({sql})" for number, (sql, _) in enumerate(changes))
        parameters = [value for _, values in changes for value in values]
        return self.query(f"WITH {name} AS MATERIALIZED ({select}){steps} {query}", parameters)

    def new_batch(self, cluster: str, first_taken: int, row_count: int, tables_version: int) -> int:
        sql = "INSERT INTO pending_batches (cluster, first_taken, row_count, tables_version) VALUES (?, ?, ?, ?)"
        return int(self.query(f"{sql} RETURNING batch", (cluster, first_taken, row_count, tables_version))[0][0])

    def one_of(self, values: Collection[str]) -> tuple[str, Any]:
        quoted = (value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
        return "= ANY(?::text[])", "{" + ",".join(f'"{value}"' for value in quoted) + "}"

    def like(self, pieces: Sequence[str]) -> tuple[str, Any]:
        return "LIKE ?", "%".join(re.sub(r"[%_\\]", r"\\\g<0>", piece) for piece in pieces)

    def ran_on(self, node: str) -> tuple[str, Any]:
        return f"{NODE_NAMES} @> CAST(? AS jsonb)", json_parameter([node])

    def erase_deleted(self) -> None:
        pass  # to rewrite a table would lock out its readers, and the server's own log and backups would still hold it

    def lock(self, name: str, *, wait: bool = True, shared: bool = False) -> bool:
        function = f"pg_{'' if wait else 'try_'}advisory_xact_lock{'_shared' if shared else ''}"
        return self.query(f"SELECT {function}(hashtextextended(?, 0))", (f"nodetide {name}",))[0][0] is not False

    def columns(self, table: str) -> dict[str, str]:
        sql = "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = to_regclass(?)"
        return dict(self.query(f"{sql} AND attnum > 0 AND NOT attisdropped ORDER BY attnum", (table,)))

    def timescale_schema(self) -> str | None:
        """Return the schema of TimescaleDB's functions, quoted, if it is installed. The search path may lack it."""
        sql = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'timescaledb'"
        return next((schema for (schema,) in self.query(sql)), None)

    def run_migration(self, script: str) -> None:
        layout = self._time_layout()
        self._db.execute(
            Template(script).substitute(_DIALECT | index_terms(self.bytewise), by_time=layout.table_clause)
        )
        layout.adopt_tables()
        self._types = {}
        for table in re.findall(r"^CREATE (?:TABLE|VIEW) (\w+)", script, re.MULTILINE):
            # Without this, an upgrade would lock out each reader that was given SELECT on the tables of its day.
            for (reader,) in self.query(_READERS_OF_RUNS):
                self.execute(f"GRANT SELECT ON {table} TO {reader}")

    def _time_layout(self) -> Partitions | Hypertables:
        if self._layout is None:
            # A store keeps the layout that it was made with, even if TimescaleDB is installed later.
            partitioned = self.query("SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass('node_samples')")
            schema = None if partitioned else self.timescale_schema()
            self._layout = Hypertables(self, schema) if schema else Partitions(self)
        return self._layout

    def make_room(self, tables: Sequence[str], times: Iterable[int]) -> None:
        layout = self._layout
        if layout is None:
            with self.snapshot():
                layout = self._time_layout()
        layout.make_room(tables, times)

    def expire(self, table: str, cluster: str, before: int) -> Removed:
        layout = self._time_layout()
        removed: Counter[str] = Counter()
        if not expired_pieces(self, layout, table, cluster, before):
            return Removed(removed)
        # Everyone queues behind this lock while it waits, so give up rather than wait for a long export.
        self.execute(f"SET LOCAL lock_timeout = '3s'; LOCK TABLE ONLY {table} IN ACCESS EXCLUSIVE MODE")
        # A late sample may have been written while this waited.
        for piece in expired_pieces(self, layout, table, cluster, before):
            if holds_other_clusters(self, table, cluster, piece):
                sql = f"DELETE FROM {table} WHERE cluster = ? AND {piece.within}"
                removed[f"rows of {table}"] += self.execute(sql, (cluster,))
            else:
                layout.drop(table, piece)
                removed[f"partitions of {table}"] += 1
        return Removed(removed)

    def interrupt(self) -> None:
        if (connection := self._connection) is not None:
            with suppress(psycopg.Error):  # it has just been closed, or the server is away
                connection.cancel_safe(timeout=5)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._layout, self._types = None, None, {}


def _bind(sql: str, parameters: Sequence[Any]) -> tuple[str, Sequence[Any] | None]:
    return (sql.replace("%", "%%").replace("?", "%s"), parameters) if parameters else (sql, None)


def _first_line(error: BaseException) -> str:
    return redact(str(error).strip().partition("\n")[0])
