"""Sums an archive's samples into the steps of a plot, as store/series.py does with SQL's."""

import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.archive.reading import condition, files_of
from nodetide_consumers.archive.tables import NODES, SAMPLE_TABLES, ArchiveTable, Arrow, plain_rows
from nodetide_consumers.store.aggregates import Aggregate
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.series import Steps, Wanted
from nodetide_schemas.errors import NodetideError

log = logging.getLogger(__name__)


class ArchivedPlots:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def read_steps(self, kind: str, wanted: Wanted, aggregates: Sequence[Aggregate], steps: Steps) -> list[Row]:
        columns = {"node", "taken", *(name for each in aggregates for name in each.value.split(" - "))}
        rows = self._read(SAMPLE_TABLES[f"{kind}_samples"], sorted(columns), steps.first, steps.end, wanted)
        step = pc.divide(pc.subtract(rows["taken"].cast(pa.int64()), steps.first), steps.length)
        values = {each.column: _value(rows, each) for each in aggregates}
        grouped = pa.table({"node": rows["node"], "step": step, **values}).group_by(["node", "step"])
        return plain_rows(grouped.aggregate([(each.column, each.function) for each in aggregates]))

    def read_extras(self, node: str, since: int, until: int, every: int) -> list[Row]:
        rows = plain_rows(self._read(NODES, ["taken", "extra", "seq"], since, until, {"node": [node]}).drop_null())
        return [(taken, extra) for taken, extra, seq in rows if seq % every == 0]

    def _read(self, table: ArchiveTable, columns: list[str], since: int, until: int, wanted: Wanted) -> Arrow:
        try:
            self._archive.require()
            files = files_of(self._archive, table, since, until, wanted)
            return self._archive.read(table, files, columns, condition(table, since, until, wanted))
        except NodetideError as error:
            log.warning("%s; the plot is made of roll-ups instead", error)
            return table.schema.empty_table().select(columns)


def _value(rows: Arrow, aggregate: Aggregate) -> Any:
    name, _, less = aggregate.value.partition(" - ")
    value = pc.subtract(rows[name], rows[less]) if less else rows[name]
    return value.cast(pa.float64(), safe=False) if aggregate.function == "sum" else value
