"""Holds rows, compressed, until there are enough for files of a useful size."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from nodetide_consumers.archive.appending import append_runs, append_samples, month_of
from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.archive.tables import RUNS, SAMPLE_TABLES
from nodetide_consumers.store.database import Row

_LOOSE_ROWS = 30_000
_PACKED_BYTES = 200 * 2**20
# A file's rows are sorted in memory, which takes about a kilobyte for each.
_ROWS_OF_A_FILE = 250_000
_RUNS = 20_000
_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)

_Place = tuple[str, int, int]
"""A table, a day and a shard."""


class Buffer:
    def __init__(self) -> None:
        self._loose: dict[_Place, list[Row]] = defaultdict(list)
        self._packed: dict[_Place, list[Any]] = defaultdict(list)
        self._runs: dict[str, list[Row]] = defaultdict(list)
        self._packed_rows: Counter[_Place] = Counter()
        self._loose_rows = self._packed_bytes = 0
        self._new: Counter[str] = Counter()

    @property
    def is_full(self) -> bool:
        has_a_file = max(self._packed_rows.values(), default=0) >= _ROWS_OF_A_FILE
        return has_a_file or self._packed_bytes >= _PACKED_BYTES or sum(map(len, self._runs.values())) >= _RUNS

    def add(self, table: str, day: int, shard: int, rows: list[Row]) -> None:
        self._loose[table, day, shard] += rows
        self._loose_rows += len(rows)
        if self._loose_rows >= _LOOSE_ROWS:
            self._pack()

    def add_runs(self, runs: Iterable[Row]) -> None:
        for run in runs:
            self._runs[month_of(run)].append(run)

    def _pack(self) -> None:
        for place, rows in self._loose.items():
            table, stream = SAMPLE_TABLES[place[0]], pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, table.schema, options=_PACKING) as writer:
                writer.write_table(table.of_rows(rows))
            self._packed[place].append(stream.getvalue().to_pybytes())
            self._packed_bytes += len(self._packed[place][-1])
            self._packed_rows[place] += len(rows)
        self._loose.clear()
        self._loose_rows = 0

    def flush(self, archive: Archive) -> Counter[str]:
        """Write it all, and return how many rows of each table were new. After a failure, a second call goes on."""
        self._pack()
        for place in sorted(self._packed, key=lambda place: (place[1:], [*SAMPLE_TABLES].index(place[0]))):
            name, day, shard = place
            rows = pa.concat_tables(pa.ipc.open_stream(piece).read_all() for piece in self._packed[place])
            self._new[name] += append_samples(archive, SAMPLE_TABLES[name], day, shard, rows)
            self._packed_bytes -= sum(map(len, self._packed.pop(place)))
            del self._packed_rows[place]
        for month in sorted(self._runs):
            self._new[RUNS.name] += append_runs(archive, month, self._runs[month])
            del self._runs[month]
        new, self._new = self._new, Counter()
        return new
