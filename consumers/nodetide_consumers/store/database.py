"""The little that differs between SQLite and PostgreSQL. All other SQL is written once, with `?` for parameters."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import orjson

from nodetide_consumers.model.arithmetic import LARGEST_INTEGER as LARGEST_INTEGER
from nodetide_schemas.errors import NodetideError

Row = tuple[Any, ...]

DAY_MS = 86_400_000

RAW_TABLES = ("node_samples", "job_samples", "gpu_samples")
ROLLUP_TABLES = ("node_rollups", "job_rollups", "user_rollups")


class Removed(NamedTuple):
    """What retention has removed."""

    counts: Counter[str]
    """How many of each thing, such as "rows of node_samples"."""
    more: bool = False
    """Whether more may be due."""


TIME_COLUMNS = frozenset(
    (
        "ts",
        "taken",
        "since",
        "submitted",
        "started",
        "ended",
        "eligible",
        "recorded",
        "measured_since",
        "measured_until",
    )
)
"""The columns of samples, roll-ups and runs that hold Unix milliseconds, and that Parquet has as timestamps."""


class StoreUnavailable(NodetideError):
    """The database cannot be used now. Nothing was written, and the same call may work later."""


class DataRefused(NodetideError):
    """The database will never take some value of this write. Nothing was written."""


def storable(text: str) -> str:
    """Replace NUL, which JSON can carry and PostgreSQL cannot."""
    return text.replace("\0", "\ufffd")


def json_parameter(values: Sequence[Any]) -> str:
    """Return many values or rows as one parameter of a statement."""
    try:
        return orjson.dumps(values).decode()
    except orjson.JSONEncodeError as error:  # text that is not Unicode, or an integer of over 64 bits
        raise DataRefused(f"a value cannot be stored: {error}") from error


class Database(ABC):
    """One connection, made again after a failure. Every statement runs inside `transaction` or `snapshot`."""

    row_lock: ClassVar[str]
    """What a SELECT ends with to keep other writers off its rows."""
    bytewise: ClassVar[str]
    """What follows a text to order it by its bytes, whatever the database's locale."""
    greatest: ClassVar[str]
    """The function that gives the largest of its arguments, none of which may be NULL."""
    concatenation: ClassVar[str]
    """The aggregate that joins texts with a separator."""
    lacking_columns: Mapping[str, Mapping[str, str]] = {}
    """By table, the columns and their types that a reader's older store does not have yet."""

    @property
    def is_version_1(self) -> bool:
        """A reader's store lacks the tables that the second migration makes."""
        return "nodes_seen" in self.lacking_columns.get("clusters", ())

    def table(self, name: str) -> str:
        """Return what follows FROM to read a table. Any column that an older store lacks is NULL in it."""
        lacking = self.lacking_columns.get(name)
        if not lacking:
            return name
        nulls = ", ".join(f"CAST(NULL AS {kind}) AS {column}" for column, kind in lacking.items())
        return f"(SELECT *, {nulls} FROM {name}) AS {name}"

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit durably on leaving, or change nothing. The driver's errors become the two above."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Read one consistent state, without holding up writers."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Return how many rows changed."""

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str, parameters: Sequence[Any], size: int) -> Generator[list[Row], None, None]:
        """Yield a query's rows, `size` at a time."""

    @abstractmethod
    def append(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Add rows that are known to be new, in the fastest way."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> int:
        """Add rows with distinct keys, and return how many were added or changed."""

    @abstractmethod
    def update(self, table: str, keys: Sequence[str], columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Set `columns` in the rows found by `keys`. Each row gives the keys and then the columns."""

    @abstractmethod
    def with_rows(self, name: str, select: str, changes: Sequence[tuple[str, Row]], query: str) -> list[Row]:
        """Run `select` once, and then some statements and a query, which all read its rows as the table `name`."""

    @abstractmethod
    def new_batch(self, cluster: str, first_taken: int, row_count: int, tables_version: int) -> int:
        """Add a row to `pending_batches`, and return its number, which is never used again."""

    @abstractmethod
    def one_of(self, values: Collection[str]) -> tuple[str, Any]:
        """Return SQL that follows a column and tests it against any number of values, and its one parameter."""

    @abstractmethod
    def like(self, pieces: Sequence[str]) -> tuple[str, Any]:
        """Return SQL that follows a column and tests for these pieces with any text between, and its one parameter."""

    @abstractmethod
    def ran_on(self, node: str) -> tuple[str, Any]:
        """Return the condition that a row of `runs` held a node, and its one parameter."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Clear what deleted rows have left in the files, as far as that can be done. Call it outside a transaction."""

    @abstractmethod
    def lock(self, name: str, *, wait: bool = True, shared: bool = False) -> bool:
        """Take a named lock until the transaction ends. Return whether it was taken.

        Any number of transactions may hold it `shared`, while none holds it otherwise.
        """

    @abstractmethod
    def columns(self, table: str) -> dict[str, str]:
        """Return a table's column names and types in order, or nothing if there is no such table."""

    @abstractmethod
    def run_migration(self, script: str) -> None:
        """Run a migration's statements, filling in its `$names`."""

    @abstractmethod
    def make_room(self, tables: Sequence[str], times: Iterable[int]) -> None:
        """Make sure that the tables can take rows of these times. Call it outside a transaction."""

    @abstractmethod
    def expire(self, table: str, cluster: str, before: int) -> Removed:
        """Remove some of a cluster's rows that were taken before a time, but none that still waits for its roll-up."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the statement that is running, if there is one. Any thread may call this, at any time."""

    @abstractmethod
    def close(self) -> None: ...
