"""Reads an archive's samples in bounded memory."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodetide_consumers.archive.archive import SHARDS, Archive, between, shard_of
from nodetide_consumers.archive.folders import File
from nodetide_consumers.archive.tables import SAMPLE_TABLES, ArchiveTable, plain_rows
from nodetide_consumers.store.database import DAY_MS, Row
from nodetide_consumers.store.series import Wanted

_ROWS_SORTED_AT_ONCE = 200_000
_ROWS_CONVERTED_AT_ONCE = 5000


def files_of(archive: Archive, table: ArchiveTable, since: int, until: int, wanted: Wanted) -> list[File]:
    shards = {shard_of(str(node)) for node in wanted["node"]} if "node" in wanted else range(SHARDS)
    folders = (archive.day_folder(table, day) for day in archive.days(table, since, until))
    files = (file for folder in folders for file in archive.files(folder, shards))
    return [file for file in files if archive.footer(file).overlaps("taken", since, until - 1)]


def condition(table: ArchiveTable, since: int, until: int, wanted: Wanted) -> Any:
    tests = [between("taken", since, until - 1)]
    for name, values in wanted.items():
        listed, column = pa.array(values, table.schema.field(name).type), pc.field(name)
        # The range is what lets the reader skip row groups.
        lowest, highest = pc.min_max(listed).values()
        tests.append((column >= lowest) & (column <= highest) & column.isin(listed))
    return reduce(and_, tests)


def batches(
    archive: Archive, name: str, columns: Sequence[str], since: int, until: int, wanted: Wanted
) -> Iterator[Any]:
    """Yield the rows that were taken in a period, as Arrow's batches, in no order."""
    table = SAMPLE_TABLES[name]
    for file in files_of(archive, table, since, until, wanted):
        for batch in archive.scan(
            table, file, [c for c in columns if c != "cluster"], condition(table, since, until, wanted)
        ):
            if batch.num_rows:
                yield batch.add_column(0, "cluster", pa.repeat(archive.cluster, batch.num_rows))


def rows_in_order(
    archive: Archive, name: str, columns: Sequence[str], since: int, until: int
) -> Iterator[dict[str, Any]]:
    """Yield the rows that were taken in a period, in that order, as SQL would give them."""
    table = SAMPLE_TABLES[name]
    stored = [column for column in columns if column in table.schema.names]
    for day in archive.days(table, since, until):
        start, end = max(since, day * DAY_MS), min(until, (day + 1) * DAY_MS)
        for row in _sorted(archive, table, stored, files_of(archive, table, start, end, {}), start, end):
            yield dict(zip(stored, row, strict=True), cluster=archive.cluster)


def _sorted(
    archive: Archive, table: ArchiveTable, columns: list[str], files: list[File], since: int, until: int
) -> Iterator[Row]:
    files = [file for file in files if archive.footer(file).overlaps("taken", since, until - 1)]
    expected = 0.0
    for footer in map(archive.footer, files):
        first, last = footer.spans.get("taken", (since, until))
        expected += footer.rows * (min(last + 1, until) - max(first, since)) / (last + 1 - first)
    if expected > _ROWS_SORTED_AT_ONCE and until - since > 1000:
        middle = (since + until) // 2
        yield from _sorted(archive, table, columns, files, since, middle)
        yield from _sorted(archive, table, columns, files, middle, until)
    elif files:
        rows = archive.read(table, files, columns, between("taken", since, until - 1)).sort_by("taken")
        for batch in rows.to_batches(_ROWS_CONVERTED_AT_ONCE):
            yield from plain_rows(batch)
