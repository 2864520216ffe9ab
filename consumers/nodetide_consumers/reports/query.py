"""Sums the `runs` table over slices of time. The same SQL serves SQLite and PostgreSQL."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nodetide_consumers.model.run_figures import CPU_TIME_SQL, PEAK_MEMORY_SQL, elapsed_sql, mean_cpus_sql
from nodetide_consumers.store import Store

_SLICES_AT_ONCE = 32


class Slice(NamedTuple):
    """A stretch of time in which neither the report's row nor any price changes."""

    since: int
    until: int
    opens_row: bool
    """A run that is already under way is counted here, as it was not in this row's earlier slices."""


class RunSums(NamedTuple):
    """Each is None where no run had a value."""

    jobs: float | None
    jobs_not_started: float | None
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


# An unfinished run is known to have run until the scheduler last listed it.
_LAST = "CASE WHEN ended IS NOT NULL THEN ended WHEN {seen} > started THEN {seen} ELSE started END"
_USED = elapsed_sql(_LAST)

_RUNS = f"""
SELECT {{definitions}}, started, task_count, cpus, gpus, mem, {_LAST} AS stopped, {_USED} AS used,
    COALESCE(time_waited, CASE WHEN submitted > 0 AND started >= submitted THEN (started - submitted) * 0.001 END)
        AS waited,
    {mean_cpus_sql(_USED)} AS cpus_busy, {CPU_TIME_SQL} AS cpu_time, {PEAK_MEMORY_SQL} AS peak
FROM {{runs}} WHERE cluster = ? AND {{period}} {{filters}}"""

# A run that never started, or took no time, is a point in time. So is every run when whole runs are counted.
_IS_POINT = "({whole} = 1 OR started = 0 OR stopped <= started)"
_INSIDE = """(CASE WHEN stopped < until THEN stopped ELSE until END
    - CASE WHEN started > since THEN started ELSE since END) * 1.0 / (stopped - started)"""

_PIECES = f"""
SELECT {{columns}}, since, started, task_count, cpus, gpus, mem, cpus_busy, peak,
    CASE WHEN started = 0 THEN NULL WHEN {_IS_POINT} THEN cpu_time ELSE cpu_time * {_INSIDE} END AS cpu_time,
    CASE WHEN started > 0 AND ({_IS_POINT} OR opens_row = 1 OR started >= since) THEN 1 END AS counted,
    CASE WHEN started > 0 AND ({_IS_POINT} OR started >= since) THEN waited END AS waited,
    CASE WHEN started = 0 OR used < 0 THEN 0 WHEN {_IS_POINT} THEN used ELSE used * {_INSIDE} END AS seconds
FROM ({_RUNS} {{fence}}) AS chosen CROSS JOIN slices
WHERE stopped >= since AND CASE WHEN {_IS_POINT} THEN stopped < until ELSE started < until AND stopped > since END"""

_SUMS = f"""
WITH slices (since, until, opens_row) AS (VALUES {{slices}})
SELECT since, {{columns}}, SUM(counted), SUM(CASE WHEN started = 0 THEN task_count END),
    SUM(CASE WHEN started = 0 THEN 0 ELSE seconds * cpus END), SUM(seconds * gpus), COUNT(waited), SUM(waited),
    SUM(CASE WHEN cpus_busy IS NOT NULL THEN seconds * cpus END), SUM(CASE WHEN cpus > 0 THEN seconds * cpus_busy END),
    SUM(CASE WHEN cpus > cpus_busy THEN seconds * (cpus - cpus_busy) END),
    SUM(CASE WHEN peak IS NOT NULL THEN seconds * mem END), SUM(CASE WHEN mem > 0 THEN seconds * peak END),
    SUM(cpu_time), MAX(waited)
FROM ({_PIECES} {{fence}}) AS pieces GROUP BY since, {{columns}}"""

# Keeps a subquery from being merged into its user, which would work each expression out again for every use.
_FENCE = f"LIMIT {2**63 - 1} OFFSET 0"


def sum_runs(
    store: Store, slices: Sequence[Slice], columns: Mapping[str, str], filters: Mapping[str, str], *, whole_runs: bool
) -> Iterator[tuple[int, dict[str, Any], RunSums]]:
    """Yield a slice's start, the values of `columns`, and their sums.

    `columns` gives the SQL for each name. That, and the keys of `filters`, must never be a user's text.
    """
    seen, runs = store.jobs_seen() or 0, store.table("runs")
    for first in range(0, len(slices), _SLICES_AT_ONCE):
        some = slices[first : first + _SLICES_AT_ONCE]
        since, until = some[0].since, some[-1].until
        ended = f"ended >= {since:d} AND ended < {until:d}"
        overlapping = f"(ended >= {since:d} OR (ended IS NULL AND started > 0)) AND started < {until:d}"
        sql = _SUMS.format(
            definitions=", ".join(f"{sql} AS by_{name}" for name, sql in columns.items()),
            columns=", ".join(f"by_{name}" for name in columns),
            seen=f"{seen:d}",
            whole=f"{whole_runs:d}",
            fence=_FENCE,
            runs=runs,
            slices=", ".join(f"({each.since:d}, {each.until:d}, {each.opens_row:d})" for each in some),
            period=ended if whole_runs else overlapping,
            filters="".join(f" AND {column} = ?" for column in filters),
        )
        for row in store.query(sql, (store.cluster, *filters.values())):
            values, sums = row[1 : 1 + len(columns)], row[1 + len(columns) :]
            yield (
                row[0],
                dict(zip(columns, values, strict=True)),
                RunSums(*(None if value is None else float(value) for value in sums)),
            )


def stored_span(store: Store) -> tuple[int, int] | None:
    """Return the first and last moments that any run touches."""
    sql = "SELECT MIN(CASE WHEN started > 0 THEN started ELSE ended END), MAX(COALESCE(ended, started)) FROM runs"
    ((first, last),) = store.query(f"{sql} WHERE cluster = ?", (store.cluster,))
    return None if first is None else (first, max(last, store.jobs_seen() or 0))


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
