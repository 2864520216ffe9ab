"""Sums the `runs` table over slices of time. The same SQL serves SQLite and PostgreSQL."""

import itertools
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from nodetide_consumers.model.gpu_accounting import HAS_NO_GPUS_SQL, TRACKED_SINCE_SQL, gpus_held_sql
from nodetide_consumers.model.plausible import (
    ELIGIBLE_WAIT_SQL,
    ENERGY_SQL,
    FIGURE_COLUMNS_SQL,
    WAITED_SQL,
    is_billable_sql,
    size_sql,
)
from nodetide_consumers.model.run_figures import (
    CPU_TIME_SQL,
    MEAN_GPUS_SQL,
    elapsed_sql,
    mean_cpus_sql,
    peak_memory_sql,
    sampled_share_sql,
    wasted_sql,
)
from nodetide_consumers.model.timing import not_in_the_future
from nodetide_consumers.reports.calendar import joined_within
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, LARGEST_INTEGER, Database, Row
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_consumers.store.snapshots import last_seen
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
    eligible_waits: float | None
    eligible_wait_s: float | None
    longest_eligible_wait_s: float | None
    byte_s: float | None
    seconds: float | None
    jobs_gpus_unknown: float | None
    jobs_cpus_unknown: float | None
    measured_gpu_s: float | None
    busy_gpu_s: float | None
    wasted_gpu_s: float | None
    energy_j: float | None
    metered_core_s: float | None
    """The core-seconds whose energy was measured."""


class Summed(NamedTuple):
    """The runs of one slice that have the same keys and details."""

    row_since: int
    since: int
    keys: tuple[str | None, ...]
    details: tuple[Any, ...]
    sums: RunSums
    waits: str | None
    """Each run's wait in whole seconds, with commas between. SQLite has no function for percentiles."""
    eligible_waits: str | None


# An unfinished run is known to have run until the scheduler last listed it.
_LAST = "CASE WHEN ended IS NOT NULL THEN ended WHEN {seen} > started THEN {seen} ELSE started END"
_USED = elapsed_sql(_LAST)
_IS_BILLABLE = is_billable_sql(_LAST)
# A run that is left out is counted at one moment: its start or its end, whichever is nearer to the present.
_STOPPED = f"""CASE WHEN {{whole}} = 0 AND {_LAST} - {{now}} > ABS(started - {{now}}) AND started > 0
    AND NOT {_IS_BILLABLE} THEN started ELSE {_LAST} END"""
# Keeps a subquery from being merged into its user, which would work each expression out again for every use.
FENCE = f"LIMIT {LARGEST_INTEGER} OFFSET 0"

_TIMES = f"""{{columns}}, started, cpus, {_STOPPED} AS stopped, {_USED} AS used, {CPU_TIME_SQL} AS cpu_time,
    CASE WHEN NOT {_IS_BILLABLE} THEN -1 WHEN started = 0 THEN 0 ELSE 1 END AS ran"""
_CHOSEN = f"""(SELECT {{definitions}}, {FIGURE_COLUMNS_SQL}, {WAITED_SQL} AS waited, {ELIGIBLE_WAIT_SQL} AS queued,
    {ENERGY_SQL} AS energy, {{gpus}} AS gpus_held,
    CASE WHEN cpus IS NULL AND scheduler <> 'fork' THEN 1 END AS lacks_cpus
    FROM {{runs}} WHERE {{chosen}}) AS runs"""
_RUNS = f"""
SELECT {_TIMES}, task_count, gpus_held AS gpus, mem, waited, queued, lacks_cpus, energy,
    CASE WHEN energy >= 0 THEN {sampled_share_sql(_LAST)} END AS metered,
    {mean_cpus_sql(_USED)} AS cpus_busy, CASE WHEN gpus > 0 THEN {MEAN_GPUS_SQL} END AS gpus_busy, {{peak}} AS peak
FROM {_CHOSEN}"""

# A run that never started, or took no time, is a point in time. So is every run when whole runs are counted.
_IS_POINT = "({whole} = 1 OR ran < 1 OR stopped <= started)"
_INSIDE = """CAST(CASE WHEN stopped < until THEN stopped ELSE until END
    - CASE WHEN started > since THEN started ELSE since END AS DOUBLE PRECISION) / (stopped - started)"""

_CPU_TIME, _ENERGY = (
    f"CASE WHEN ran < 1 OR {amount} IS NULL THEN NULL WHEN {_IS_POINT} THEN {amount} ELSE {amount} * {_INSIDE} END"
    for amount in ("cpu_time", "energy")
)
_SECONDS = f"CASE WHEN ran < 1 OR used < 0 THEN 0 WHEN {_IS_POINT} THEN used ELSE used * {_INSIDE} END"
# Each run is tried against every slice, so the cheap conditions come first.
_IN_SLICE = f"""stopped >= since AND (started < until OR stopped < until)
    AND CASE WHEN {_IS_POINT} THEN stopped < until ELSE started < until AND stopped > since END"""

_PIECES = f"""
SELECT {{columns}}, row_since, since, ran, task_count, cpus, gpus, mem, cpus_busy, gpus_busy, lacks_cpus, metered,
    {size_sql("peak")} AS peak, {_CPU_TIME} AS cpu_time, {_SECONDS} AS seconds, {_ENERGY} AS energy,
    CASE WHEN ran = 1 AND ({_IS_POINT} OR since = row_since OR started >= since) THEN 1 END AS counted,
    CASE WHEN ran = 1 AND ({_IS_POINT} OR started >= since) THEN waited END AS waited,
    CASE WHEN ran = 1 AND ({_IS_POINT} OR started >= since) THEN queued END AS queued
FROM ({_RUNS} {FENCE}) AS chosen CROSS JOIN slices WHERE {_IN_SLICE}"""

_CORE_S = "SUM(CASE WHEN ran < 1 THEN 0 ELSE seconds * cpus END)"
# Works out only what decides the order of rows, which takes a third of the time of all their figures.
_LARGEST = f"""
SELECT {{key}} FROM (
    SELECT {{columns}}, ran, cpus, {_CPU_TIME} AS cpu_time, {_SECONDS} AS seconds
    FROM (SELECT {_TIMES} FROM {_CHOSEN} {FENCE}) AS chosen, (SELECT {{since}} AS since, {{until}} AS until) AS period
    WHERE {_IN_SLICE}
) AS pieces GROUP BY {{columns}} ORDER BY {{order}} LIMIT {{most}}"""
_SUMS = f"""
WITH slices (since, until, row_since) AS (VALUES {{slices}})
SELECT row_since, since, {{columns}}, SUM(counted), SUM(CASE WHEN ran = 0 THEN task_count END),
    SUM(CASE WHEN ran = -1 THEN 1 END), {_CORE_S}, SUM(seconds * gpus), COUNT(waited), SUM(waited),
    SUM(CASE WHEN cpus_busy IS NOT NULL THEN seconds * cpus END), SUM(CASE WHEN cpus > 0 THEN seconds * cpus_busy END),
    SUM({wasted_sql("cpus", "cpus_busy", "seconds")}),
    SUM(CASE WHEN peak IS NOT NULL THEN seconds * mem END), SUM(CASE WHEN mem > 0 THEN seconds * peak END),
    SUM(cpu_time), MAX(waited), COUNT(queued), SUM(queued), MAX(queued), SUM(seconds * mem), SUM(seconds),
    SUM(CASE WHEN gpus IS NULL THEN counted END), SUM(counted * lacks_cpus),
    SUM(CASE WHEN gpus_busy IS NOT NULL THEN seconds * gpus END), SUM(seconds * gpus_busy),
    SUM({wasted_sql("gpus", "gpus_busy", "seconds")}),
    SUM(energy), SUM(seconds * cpus * metered),
    {{concatenation}}(CAST(CAST(ROUND(waited) AS BIGINT) AS TEXT), ','),
    {{concatenation}}(CAST(CAST(ROUND(queued) AS BIGINT) AS TEXT), ',')
FROM ({_PIECES} {FENCE}) AS pieces GROUP BY row_since, since, {{columns}}
ORDER BY row_since, {{order}}"""


class ReportQuery:
    """The runs that a report is about. The SQL in `keys` and `details` must never be a user's text."""

    def __init__(self, db: Database, cluster: str, choice: RunChoice, whole_runs: bool) -> None:
        self._db = db
        self._whole_runs = whole_runs
        self._filters, self._parameters = choice.where(db, cluster)
        seen = not_in_the_future(last_seen(db, cluster, "jobs"), now_ms())
        self._terms = {"seen": f"{seen:d}", "now": now_ms(), "whole": f"{whole_runs:d}", "runs": db.table("runs")}
        tracked_since, has_no_gpus = (db.query(sql, (cluster,))[0][0] for sql in (TRACKED_SINCE_SQL, HAS_NO_GPUS_SQL))
        self._terms |= {"peak": peak_memory_sql(db.greatest), "gpus": gpus_held_sql(tracked_since, has_no_gpus)}
        self._terms["concatenation"] = db.concatenation

    def _chosen(self, since: int, until: int) -> str:
        if self._whole_runs:
            return f"{self._filters} AND ended >= {since:d} AND ended < {until:d}"
        overlapping = f"(ended >= {since:d} OR (ended IS NULL AND started > 0))"
        return f"{self._filters} AND {overlapping} AND (started < {until:d} OR ended < {until:d})"

    def runs(self, since: int, until: int) -> tuple[str, Row]:
        """Return a SELECT of each run in a period, with its times, sizes and mean use, and the parameters."""
        sql = _RUNS.format(**self._terms | _columns(_named(["cluster"])), chosen=self._chosen(since, until))
        return f"{sql} {FENCE}", self._parameters

    def stretches(self, since: int, until: int) -> list[tuple[int, int]]:
        """Return the parts of a period that have runs, to the day, so that a run of 1970 adds no empty decades."""
        is_span = f"{{whole}} = 0 AND started > 0 AND started < {_LAST} AND {_IS_BILLABLE}"
        first = f"CASE WHEN {is_span} THEN started ELSE {_STOPPED} END"
        sql = f"SELECT {first} / {DAY_MS}, MAX({_STOPPED}) FROM {{runs}} WHERE {{chosen}} GROUP BY 1 ORDER BY 1"
        days = self._db.query(sql.format(**self._terms, chosen=self._chosen(since, until)), self._parameters)
        return joined_within((since, until), ((day * DAY_MS, last + 1) for day, last in days))

    def keep_largest(self, period: tuple[int, int], keys: Sequence[str], key: str, most: int) -> None:
        """Leave out the runs whose value of `key`, one of `keys` that is never NULL, is in none of the first rows."""
        columns = _named(keys)
        sql = _LARGEST.format(
            **self._terms | _columns(columns),
            key=list(columns)[keys.index(key)],
            since=f"{period[0]:d}",
            until=f"{period[1]:d}",
            chosen=self._chosen(*period),
            order=self._order(columns, ""),
            most=f"{most:d}",
        )
        wanted, values = self._db.one_of({value for (value,) in self._db.query(sql, self._parameters)})
        self._filters += f" AND {key} {wanted}"
        self._parameters += (values,)

    def _order(self, keys: Iterable[str], window: str) -> str:
        """The largest first. Rounding keeps the noise of floating point from deciding between rows of one size."""
        sizes = [f"SUM({size}) {window}" if window else size for size in (_CORE_S, "SUM(cpu_time)")]
        by_name = (f"COALESCE({key}, '') {self._db.bytewise}, {key} IS NULL" for key in keys)
        return ", ".join([f"ROUND(COALESCE({', '.join(sizes)}, 0) * 1000) DESC", *by_name])

    def sums(
        self, slices: Sequence[Slice], keys: Sequence[str], details: Sequence[str], *, are_few: bool
    ) -> Generator[Summed, None, None]:
        """Yield in the order of a report's rows: by date, then the largest first, and then by `keys`.

        With `are_few` they are fetched at once, which lets PostgreSQL work on several cores.
        """
        has_parts = details or any(each.since != each.row_since for each in slices)
        window = f"OVER (PARTITION BY row_since, {', '.join(_named(keys))})" if has_parts else ""
        sql = _SUMS.format(
            **self._terms | _columns(_named([*keys, *(detail.format(**self._terms) for detail in details)])),
            slices=", ".join(f"({each.since:d}, {each.until:d}, {each.row_since:d})" for each in slices),
            chosen=self._chosen(slices[0].since, slices[-1].until),
            order=self._order(_named(keys), window),
        )
        first_detail, first_sum = 2 + len(keys), 2 + len(keys) + len(details)
        with closing(self._db.stream(sql, self._parameters, _ROWS_AT_ONCE)) as batches:
            for row in self._db.query(sql, self._parameters) if are_few else itertools.chain.from_iterable(batches):
                sums = RunSums._make(row[first_sum:-2])
                yield Summed(row[0], row[1], row[2:first_detail], row[first_detail:first_sum], sums, *row[-2:])


def _named(expressions: Sequence[str]) -> dict[str, str]:
    return {f"by_{number}": sql for number, sql in enumerate(expressions)}


def _columns(named: Mapping[str, str]) -> dict[str, str]:
    return {"definitions": ", ".join(f"{sql} AS {name}" for name, sql in named.items()), "columns": ", ".join(named)}


def clusters_with_runs(store: Store) -> list[str]:
    sql = "SELECT cluster FROM clusters WHERE EXISTS (SELECT 1 FROM runs WHERE runs.cluster = clusters.cluster)"
    return sorted(cluster for (cluster,) in store.query(sql))


def explain_no_runs(store: Store) -> str:
    """Say why a report is empty."""
    clusters = clusters_with_runs(store)
    if store.cluster in clusters:
        return "No stored run matches the period and the filters."
    if clusters:
        return (
            f"The store has no runs of cluster {store.cluster}. It has those of {', '.join(clusters)}: give --cluster."
        )
    return "The store has no runs yet. They come from `nodetide poll` through a sink, or from `nodetide import`."
