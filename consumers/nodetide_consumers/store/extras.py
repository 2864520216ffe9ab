"""A site's own measurements of one node over time. Roll-ups have none, so they come from the samples."""

from collections import defaultdict
from collections.abc import Iterable

import orjson

from nodetide_consumers.store.database import Database, Row
from nodetide_schemas.history import Columns
from nodetide_schemas.limits import MAX_EXTRA_SERIES

MOST_SAMPLES = 4000
"""Of a longer period, evenly spaced samples stand for the rest."""


def read_extras(db: Database, cluster: str, node: str, since: int, until: int, every: int) -> list[Row]:
    """Return the time and the JSON of each sample whose number is a multiple of `every`."""
    where = "cluster = ? AND node = ? AND taken >= ? AND taken < ? AND extra IS NOT NULL"
    where += f" AND seq / {every:d} * {every:d} = seq"
    return db.query(f"SELECT taken, extra FROM {db.table('node_samples')} WHERE {where}", (cluster, node, since, until))


def mean_extras(rows: Iterable[Row], first: int, length: int, number: int) -> Columns:
    by_series: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for taken, text in sorted(rows, reverse=True):
        for series, value in orjson.loads(text).items():
            if series in by_series or len(by_series) < MAX_EXTRA_SERIES:
                by_series[series][(taken - first) // length].append(value)
    return {
        series: [sum(steps[step]) / len(steps[step]) if step in steps else None for step in range(number)]
        for series, steps in sorted(by_series.items())
    }
