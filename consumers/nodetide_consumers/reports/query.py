"""Sums the `runs` table over slices of time. The same SQL serves SQLite and PostgreSQL."""

import itertools
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from nodetide_consumers.model.plausible import FIGURE_COLUMNS_SQL, WAITED_SQL, is_billable_sql
from nodetide_consumers.model.run_figures import CPU_TIME_SQL, PEAK_MEMORY_SQL, elapsed_sql, mean_cpus_sql
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, LARGEST_INTEGER, Database
from nodetide_schemas.record import now_ms

_ROWS_AT_ONCE = 2000


class Slice(NamedTuple):
    """A stretch of time in which neither the report's row nor any price changes."""

    since: int
    until: int
    row_since: int
    """When its row's period begins. A run that is already under way is counted in the row's first slice alone."""


class RunSums(NamedTuple):
    """Each is None where no run had a value."""

    jobs: float | None
    jobs_not_started: float | None
    jobs_left_out: float | None
    core_s: float | None
    gpu_s: float | None
    waits: float | None
    wait_s: float | None
    measured_core_s: float | None
    busy_core_s: float | None
    wasted_core_s: float | None
    measured_byte_s: float | None
    peak_byte_s: float | None
    cpu_s: float | None
    longest_wait_s: float | None


class Summed(NamedTuple):
    """The runs of one slice that have the same keys and details."""

    row_since: int
    since: int
    keys: tuple[str | None, ...]
    details: tuple[Any, ...]
    sums: RunSums


# An unfinished run is known to have run until the scheduler last listed it.
_LAST = "CASE WHEN ended IS NOT NULL THEN ended WHEN {seen} > started THEN {seen} ELSE started END"
_USED = elapsed_sql(_LAST)
_IS_BILLABLE = is_billable_sql(_LAST)
# A run that is left out is counted at one moment: its start or its end, whichever is nearer to the present.
_STOPPED = f"""CASE WHEN {{whole}} = 0 AND {_LAST} - {{now}} > ABS(started - {{now}}) AND started > 0
    AND NOT {_IS_BILLABLE} THEN started ELSE {_LAST} END"""
# Keeps a subquery from being merged into its user, which would work each expression out again for every use.
_FENCE = f"LIMIT {LARGEST_INTEGER} OFFSET 0"

_RUNS = f"""
SELECT {{columns}}, started, task_count, cpus, gpus, mem, waited, {_STOPPED} AS stopped, {_USED} AS used,
    CASE WHEN NOT {_IS_BILLABLE} THEN -1 WHEN started = 0 THEN 0 ELSE 1 END AS ran,
    {mean_cpus_sql(_USED)} AS cpus_busy, {CPU_TIME_SQL} AS cpu_time, {PEAK_MEMORY_SQL} AS peak
FROM (SELECT {{definitions}}, {FIGURE_COLUMNS_SQL}, {WAITED_SQL} AS waited FROM {{runs}} WHERE {{chosen}}) AS runs"""

# A run that never started, or took no time, is a point in time. So is every run when whole runs are counted.
_IS_POINT = "({whole} = 1 OR ran < 1 OR stopped <= started)"
_INSIDE = """CAST(CASE WHEN stopped < until THEN stopped ELSE until END
    - CASE WHEN started > since THEN started ELSE since END AS DOUBLE PRECISION) / (stopped - started)"""

_PIECES = f"""
SELECT {{columns}}, row_since, since, ran, task_count, cpus, gpus, mem, cpus_busy, peak,
    CASE WHEN ran < 1 THEN NULL WHEN {_IS_POINT} THEN cpu_time ELSE cpu_time * {_INSIDE} END AS cpu_time,
    CASE WHEN ran = 1 AND ({_IS_POINT} OR since = row_since OR started >= since) THEN 1 END AS counted,
    CASE WHEN ran = 1 AND ({_IS_POINT} OR started >= since) THEN waited END AS waited,
    CASE WHEN ran < 1 OR used < 0 THEN 0 WHEN {_IS_POINT} THEN used ELSE used * {_INSIDE} END AS seconds
FROM ({_RUNS} {_FENCE}) AS chosen CROSS JOIN slices
WHERE stopped >= since AND CASE WHEN {_IS_POINT} THEN stopped < until ELSE started < until AND stopped > since END"""

_CORE_S = "SUM(CASE WHEN ran < 1 THEN 0 ELSE seconds * cpus END)"
_SUMS = f"""
WITH slices (since, until, row_since) AS (VALUES {{slices}})
SELECT row_since, since, {{columns}}, SUM(counted), SUM(CASE WHEN ran = 0 THEN task_count END),
    SUM(CASE WHEN ran = -1 THEN 1 END), {_CORE_S}, SUM(seconds * gpus), COUNT(waited), SUM(waited),
    SUM(CASE WHEN cpus_busy IS NOT NULL THEN seconds * cpus END), SUM(CASE WHEN cpus > 0 THEN seconds * cpus_busy END),
    SUM(CASE WHEN cpus > cpus_busy THEN seconds * (cpus - cpus_busy) END),
    SUM(CASE WHEN peak IS NOT NULL THEN seconds * mem END), SUM(CASE WHEN mem > 0 THEN seconds * peak END),
    SUM(cpu_time), MAX(waited)
FROM ({_PIECES} {_FENCE}) AS pieces GROUP BY row_since, since, {{columns}}
ORDER BY row_since, {{order}}"""


class RunQuery:
    """The runs that a report is about. The SQL in `filters`, `keys` and `details` must never be a user's text."""

    def __init__(self, db: Database, cluster: str, filters: Mapping[str, str], *, whole_runs: bool) -> None:
        self._db = db
        self._whole_runs = whole_runs
        self._filters = "".join(f" AND {column} = ?" for column in filters)
        self._parameters = (cluster, *filters.values())
        ((seen,),) = db.query("SELECT COALESCE(MAX(jobs_seen), 0) FROM clusters WHERE cluster = ?", (cluster,))
        self._terms = {"seen": f"{seen:d}", "now": now_ms(), "whole": f"{whole_runs:d}", "runs": db.table("runs")}

    def _chosen(self, since: int, until: int) -> str:
        if self._whole_runs:
            return f"cluster = ? AND ended >= {since:d} AND ended < {until:d}{self._filters}"
        overlapping = f"(ended >= {since:d} OR (ended IS NULL AND started > 0))"
        return f"cluster = ? AND {overlapping} AND (started < {until:d} OR ended < {until:d}){self._filters}"

    def stretches(self, since: int, until: int) -> list[tuple[int, int]]:
        """Return the parts of a period that have runs, to the day, so that a run of 1970 adds no empty decades."""
        is_span = f"{{whole}} = 0 AND started > 0 AND started < {_LAST} AND {_IS_BILLABLE}"
        first = f"CASE WHEN {is_span} THEN started ELSE {_STOPPED} END"
        sql = f"SELECT {first} / {DAY_MS}, MAX({_STOPPED}) FROM {{runs}} WHERE {{chosen}} GROUP BY 1 ORDER BY 1"
        merged: list[tuple[int, int]] = []
        for day, last in self._db.query(sql.format(**self._terms, chosen=self._chosen(since, until)), self._parameters):
            start, end = max(since, day * DAY_MS), min(until, last + 1)
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(merged[-1][1], end))
            elif start < end:
                merged.append((start, end))
        return merged

    def sums(
        self, slices: Sequence[Slice], keys: Sequence[str], details: Sequence[str]
    ) -> Generator[Summed, None, None]:
        """Yield in the order of a report's rows: by date, then the largest first, and then by `keys`."""
        columns = [f"by_{number}" for number in range(len(keys) + len(details))]
        row = ["row_since", *columns[: len(keys)]]
        sizes = [_CORE_S, "SUM(cpu_time)"]
        if any(each.since != each.row_since for each in slices) or details:  # a row may then have several groups
            sizes = [f"SUM({size}) OVER (PARTITION BY {', '.join(row)})" for size in sizes]
        # Rounding keeps the noise of floating point from deciding between rows of one size.
        size = f"ROUND(COALESCE({', '.join(sizes)}, 0) * 1000) DESC"
        sql = _SUMS.format(
            **self._terms,
            definitions=", ".join(f"{sql} AS {name}" for name, sql in zip(columns, (*keys, *details), strict=True)),
            columns=", ".join(columns),
            slices=", ".join(f"({each.since:d}, {each.until:d}, {each.row_since:d})" for each in slices),
            chosen=self._chosen(slices[0].since, slices[-1].until),
            order=", ".join([size, *(f"COALESCE({key}, '') {self._db.bytewise}, {key} IS NULL" for key in row[1:])]),
        )
        first_detail, first_sum = 2 + len(keys), 2 + len(columns)
        with closing(self._db.stream(sql, self._parameters, _ROWS_AT_ONCE)) as batches:
            for each in itertools.chain.from_iterable(batches):
                sums = RunSums._make(each[first_sum:])
                yield Summed(each[0], each[1], each[2:first_detail], each[first_detail:first_sum], sums)


def explain_no_runs(store: Store) -> str:
    """Say why a report is empty."""
    sql = "SELECT cluster FROM clusters WHERE EXISTS (SELECT 1 FROM runs WHERE runs.cluster = clusters.cluster)"
    clusters = sorted(cluster for (cluster,) in store.query(sql))
    if store.cluster in clusters:
        return "No stored run matches the period and the filters."
    if clusters:
        return (
            f"The store has no runs of cluster {store.cluster}. It has those of {', '.join(clusters)}: give --cluster."
        )
    return "The store has no runs yet. They come from `nodetide poll` through a sink, or from `nodetide import`."
