"""The two ways in which PostgreSQL's big tables are cut by time, so that old rows go by dropping a piece."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from nodetide_consumers.store.database import DAY_MS, RAW_TABLES, ROLLUP_TABLES, Database

_PIECE_MS = dict.fromkeys(RAW_TABLES, DAY_MS) | dict.fromkeys(ROLLUP_TABLES, 7 * DAY_MS)


class Piece(NamedTuple):
    """The period of one partition or chunk."""

    start: int
    end: int

    @property
    def within(self) -> str:
        return f"taken >= {self.start} AND taken < {self.end}"


class Partitions:
    """PostgreSQL's own partitions, each named for its first day in UTC."""

    table_clause = "PARTITION BY RANGE (taken)"

    def __init__(self, db: Database) -> None:
        self._db = db
        self._known: set[tuple[str, int]] = set()

    def adopt_tables(self) -> None:
        pass

    def make_room(self, tables: Sequence[str], times: Iterable[int]) -> None:
        days = {time // DAY_MS * DAY_MS for time in times}
        pieces = {(table, day // _PIECE_MS[table] * _PIECE_MS[table]) for table in tables for day in days}
        for table, start in sorted(pieces - self._known):
            with self._db.transaction():
                self._db.lock("partitions")
                if start not in self._starts(table):
                    # Attaching, unlike CREATE ... PARTITION OF, does not wait for readers.
                    name, bounds = _name(table, start), f"FROM ({start}) TO ({start + _PIECE_MS[table]})"
                    self._db.execute(f"CREATE TABLE {name} (LIKE {table})")
                    self._db.execute(f"ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES {bounds}")
            self._known.add((table, start))

    def pieces(self, table: str) -> list[Piece]:
        return [Piece(start, start + _PIECE_MS[table]) for start in self._starts(table)]

    def drop(self, table: str, piece: Piece) -> None:
        self._db.execute(f"DROP TABLE {_name(table, piece.start)}")
        self._known.discard((table, piece.start))

    def _starts(self, table: str) -> list[int]:
        sql = "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(?)"
        days = [name.removeprefix(f"{table}_") for (name,) in self._db.query(sql, (table,))]
        dates = [datetime.strptime(day, "%Y%m%d") for day in days if len(day) == 8 and day.isdecimal()]
        return [int(date.replace(tzinfo=UTC).timestamp()) * 1000 for date in dates]


class Hypertables:
    """TimescaleDB's chunks, which it makes as they are needed."""

    table_clause = ""

    def __init__(self, db: Database, schema: str) -> None:
        self._db = db
        self._schema = schema

    def adopt_tables(self) -> None:
        for table, length in _PIECE_MS.items():
            options = f"chunk_time_interval => {length}, create_default_indexes => false, if_not_exists => true"
            self._db.query(f"SELECT {self._schema}.create_hypertable('{table}', 'taken', {options})")

    def make_room(self, tables: Sequence[str], times: Iterable[int]) -> None:
        pass

    def pieces(self, table: str) -> list[Piece]:
        """An administrator may have set the chunks' length, so TimescaleDB is asked for it."""
        chunks = self._db.query(
            "SELECT range_start_integer, range_end_integer FROM timescaledb_information.chunks"
            " JOIN pg_class ON oid = to_regclass(?) AND relname = hypertable_name"
            " AND relnamespace::regnamespace::text = quote_ident(hypertable_schema)",
            (table,),
        )
        return [Piece(*chunk) for chunk in chunks]

    def drop(self, table: str, piece: Piece) -> None:
        bounds = f"newer_than => ({piece.start})::bigint, older_than => ({piece.end})::bigint"
        self._db.query(f"SELECT {self._schema}.drop_chunks('{table}', {bounds})")


def _name(table: str, start: int) -> str:
    return f"{table}_{datetime.fromtimestamp(start // 1000, UTC):%Y%m%d}"


def expired_pieces(
    db: Database, layout: Partitions | Hypertables, table: str, cluster: str, before: int
) -> list[Piece]:
    """Return the pieces that are over by a time, but for those with samples that still wait for their roll-up."""
    over = [piece for piece in layout.pieces(table) if piece.end <= before]
    if table not in ("node_samples", "job_samples"):
        return over
    pending = "batch = ANY(ARRAY(SELECT batch FROM pending_batches WHERE cluster = ? AND first_taken < ?))"
    return [
        piece
        for piece in over
        if not db.query(f"SELECT 1 FROM {table} WHERE {piece.within} AND {pending} LIMIT 1", (cluster, piece.end))
    ]


def holds_other_clusters(db: Database, table: str, cluster: str, piece: Piece) -> bool:
    """Each cluster has a retention of its own, so a piece is dropped only by the last that has rows in it."""
    rows = f"SELECT 1 FROM {table} WHERE {piece.within} AND cluster"
    return any(db.query(f"{rows} {other} ? ORDER BY cluster LIMIT 1", (cluster,)) for other in "<>")
