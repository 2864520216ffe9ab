"""What each roll-up holds. Every column can be merged, so late samples are added without reading the others again."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from nodetide_consumers.model.measures import MEASURES, Measure, Summary
from nodetide_consumers.store.database import Database

ROLLUP_MS = 300_000
USER_ROLLUP_MS = 60_000

PENDING = "batch IN (SELECT batch FROM pending_batches)"
"""Selects the raw rows that no roll-up includes yet."""


class Aggregate(NamedTuple):
    column: str
    of_raw: str
    """The aggregate of raw rows that gives it."""
    merge: Literal["SUM", "MAX", "MIN"]
    function: Literal["sum", "max", "count"] = "count"
    value: str = "taken"
    """For a plot from the archive, it is `function` of this column, or of `one - other`."""

    def merged_into(self, table: str) -> str:
        """Return the assignment that merges a new value into a stored one, either of which may be NULL."""
        old, new = f"{table}.{self.column}", f"excluded.{self.column}"
        if self.merge == "SUM":
            return f"{self.column} = COALESCE({old} + {new}, {old}, {new})"
        better = ">" if self.merge == "MAX" else "<"
        return f"{self.column} = CASE WHEN {old} IS NULL OR {new} {better} {old} THEN {new} ELSE {old} END"


def _highest(*columns: str, **expressions: str) -> list[Aggregate]:
    return [Aggregate(name, f"MAX({value})", "MAX", "max", value) for name, value in _named(columns, expressions)]


def _means(*columns: str, **expressions: str) -> list[Aggregate]:
    """A mean is kept as a sum and a count of its own, since any value may be unknown in some samples."""
    return [
        aggregate
        for name, value in _named(columns, expressions)
        for aggregate in (
            Aggregate(f"{name}_sum", f"SUM(CAST({value} AS DOUBLE PRECISION))", "SUM", "sum", value),
            Aggregate(f"{name}_n", f"COUNT({value})", "SUM", "count", value),
        )
    ]


def _over_time(**rates: str) -> list[Aggregate]:
    # PostgreSQL raises an error on a product too small for a float.
    return [
        Aggregate(name, f"SUM(CASE WHEN {rate} < 1e-12 THEN 0 ELSE {rate} * interval_s END)", "SUM")
        for name, rate in rates.items()
    ]


def _named(columns: Iterable[str], expressions: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, name) for name in columns] + list(expressions.items())


_SAMPLES = Aggregate("samples", "COUNT(*)", "SUM")
_MEM_USED = "mem_total - mem_available"
_TRAFFIC = [
    f"{kind}_{way}_rate" for kind in ("net", "disk", "infiniband", "lustre", "nfs") for way in ("read", "write")
]

NODE_AGGREGATES = [
    _SAMPLES,
    *_highest("cpus", "mem_total", "gpus", "oom_kills", mem_used_peak=_MEM_USED),
    *_means("cpu_busy", "cpu_iowait", "load1", "swap_used", *_TRAFFIC, "power_w", mem_used=_MEM_USED),
    *_means("gpu_util", "gpu_mem", "gpu_power_w"),
]


def _summarised(measure: Measure, summary: Summary) -> list[Aggregate]:
    value = f"{measure.name} - {summary.less}" if summary.less else measure.name
    if summary.how == "mean":
        return _means(**{measure.name: value})
    # A counter only grows within one life, so its highest value is its last.
    return (_over_time if summary.how == "integral" else _highest)(**{summary.name: value})


JOB_AGGREGATES = [_SAMPLES, *(each for measure in MEASURES for s in measure.plot for each in _summarised(measure, s))]
LIFE_AGGREGATES = [
    *_highest("user_name", "name", "interval_s"),
    Aggregate("first_taken", "MIN(taken)", "MIN"),
    *_highest(last_taken="taken"),
    _SAMPLES,
    *(each for measure in MEASURES for summary in measure.run for each in _summarised(measure, summary)),
]
"""They are in the order of the fields and values of `Life`."""
USER_AGGREGATES = _over_time(**{measure.user: measure.name for measure in MEASURES if measure.user})


def counts_for_owner(db: Database, cluster: str) -> str:
    """Return the condition that a job sample is in its user's totals.

    As in live state, a process session is not, where a batch scheduler is known. Only a session's id has a colon.
    """
    batch_system = f"SELECT 1 FROM {db.table('clusters')} WHERE cluster = ? AND scheduler <> 'fork'"
    return "job NOT LIKE '%:%'" if db.query(batch_system, (cluster,)) else "true"


def names(aggregates: Iterable[Aggregate]) -> str:
    return ", ".join(each.column for each in aggregates)


def of_raw(aggregates: Iterable[Aggregate]) -> str:
    return ", ".join(f"{each.of_raw} AS {each.column}" for each in aggregates)


def merged(aggregates: Iterable[Aggregate]) -> str:
    return ", ".join(f"{each.merge}({each.column}) AS {each.column}" for each in aggregates)


def floor_to(step_ms: int) -> str:
    return f"taken / {step_ms} * {step_ms}"
