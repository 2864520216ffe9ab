"""Sums an archive's samples into the steps of a plot, as store/series.py does with SQL's."""

import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.archive.reading import Wanted, condition, files_of
from nodetide_consumers.archive.tables import SAMPLE_TABLES, Arrow, plain_rows
from nodetide_consumers.store.aggregates import Aggregate
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.series import Steps
from nodetide_schemas.errors import NodetideError

log = logging.getLogger(__name__)


class ArchivedSteps:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def __call__(self, kind: str, wanted: Wanted, aggregates: Sequence[Aggregate], steps: Steps) -> list[Row]:
        try:
            self._archive.require()
            return self._read(kind, wanted, aggregates, steps)
        except NodetideError as error:
            log.warning("%s; the plot is made of roll-ups instead", error)
            return []

    def _read(self, kind: str, wanted: Wanted, aggregates: Sequence[Aggregate], steps: Steps) -> list[Row]:
        table, period = SAMPLE_TABLES[f"{kind}_samples"], (steps.first, steps.end)
        columns = {"node", "taken", *(name for each in aggregates for name in each.value.split(" - "))}
        files = files_of(self._archive, table, *period, wanted)
        rows = self._archive.read(table, files, sorted(columns), condition(table, *period, wanted))
        step = pc.divide(pc.subtract(rows["taken"].cast(pa.int64()), steps.first), steps.length)
        values = {each.column: _value(rows, each) for each in aggregates}
        grouped = pa.table({"node": rows["node"], "step": step, **values}).group_by(["node", "step"])
        return plain_rows(grouped.aggregate([(each.column, each.function) for each in aggregates]))


def _value(rows: Arrow, aggregate: Aggregate) -> Any:
    name, _, less = aggregate.value.partition(" - ")
    value = pc.subtract(rows[name], rows[less]) if less else rows[name]
    return value.cast(pa.float64(), safe=False) if aggregate.function == "sum" else value
