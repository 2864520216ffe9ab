"""Holds rows, compressed, until there are enough for files of a useful size."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodetide_consumers.archive.appending import append_runs, append_samples, month_of
from nodetide_consumers.archive.archive import SHARDS, Archive
from nodetide_consumers.archive.tables import RUNS, SAMPLE_TABLES, Arrow
from nodetide_consumers.store.database import Row

# Rows become Arrow's columns while they are still in the CPU's cache, and are compressed once there are enough.
_LOOSE_ROWS = 4000
_UNPACKED_ROWS = 60_000
_PACKED_BYTES = 200 * 2**20
# A file's rows are sorted in memory, which takes about a kilobyte for each.
_ROWS_OF_A_FILE = 250_000
_RUNS = 20_000
_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)

_Place = tuple[str, int, int]
"""A table, a day and a shard."""


class Buffer:
    def __init__(self) -> None:
        self._loose: dict[str, list[Row]] = defaultdict(list)
        self._unpacked: dict[str, list[Arrow]] = defaultdict(list)
        self._places: dict[str, list[int]] = defaultdict(list)
        """The day and shard of each row that is loose or unpacked, as one number."""
        self._packed: dict[_Place, list[Any]] = defaultdict(list)
        self._runs: dict[str, list[Row]] = defaultdict(list)
        self._packed_rows: Counter[_Place] = Counter()
        self._packed_bytes = 0
        self._new: Counter[str] = Counter()

    @property
    def is_full(self) -> bool:
        has_a_file = max(self._packed_rows.values(), default=0) >= _ROWS_OF_A_FILE
        return has_a_file or self._packed_bytes >= _PACKED_BYTES or sum(map(len, self._runs.values())) >= _RUNS

    def add(self, table: str, day: int, shard: int, rows: list[Row]) -> None:
        self._loose[table] += rows
        self._places[table] += [day * SHARDS + shard] * len(rows)
        if len(self._loose[table]) >= _LOOSE_ROWS:
            self._convert(table)
            if len(self._places[table]) >= _UNPACKED_ROWS:
                self._pack(table)

    def add_runs(self, runs: Iterable[Row]) -> None:
        for run in runs:
            self._runs[month_of(run)].append(run)

    def _convert(self, table: str) -> None:
        self._unpacked[table].append(SAMPLE_TABLES[table].of_rows(self._loose.pop(table, [])))

    def _pack(self, table: str) -> None:
        rows, places = pa.concat_tables(self._unpacked.pop(table)), pa.array(self._places.pop(table), pa.int64())
        rows = rows.combine_chunks()
        for number in places.unique():
            day, shard = divmod(number.as_py(), SHARDS)
            place, stream = (table, day, shard), pa.BufferOutputStream()
            theirs = rows.take(pc.indices_nonzero(pc.equal(places, number)))
            with pa.ipc.new_stream(stream, rows.schema, options=_PACKING) as writer:
                writer.write_table(theirs)
            self._packed[place].append(stream.getvalue().to_pybytes())
            self._packed_bytes += len(self._packed[place][-1])
            self._packed_rows[place] += theirs.num_rows

    def flush(self, archive: Archive) -> Counter[str]:
        """Write it all, and return how many rows of each table were new. After a failure, a second call goes on."""
        for table in list(self._places):
            self._convert(table)
            self._pack(table)
        for place in sorted(self._packed, key=lambda place: (place[1:], [*SAMPLE_TABLES].index(place[0]))):
            name, day, shard = place
            rows = pa.concat_tables(pa.ipc.open_stream(piece).read_all() for piece in self._packed[place])
            self._new[name] += append_samples(archive, SAMPLE_TABLES[name], day, shard, rows.combine_chunks())
            self._packed_bytes -= sum(map(len, self._packed.pop(place)))
            del self._packed_rows[place]
        for month in sorted(self._runs):
            self._new[RUNS.name] += append_runs(archive, month, self._runs[month])
            del self._runs[month]
        new, self._new = self._new, Counter()
        return new
