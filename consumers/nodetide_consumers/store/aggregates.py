"""What each roll-up holds. Every column can be merged, so late samples are added without reading the others again."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

ROLLUP_MS = 300_000
USER_ROLLUP_MS = 60_000

PENDING = "batch IN (SELECT batch FROM pending_batches)"
"""Selects the raw rows that no roll-up includes yet."""


class Aggregate(NamedTuple):
    column: str
    of_raw: str
    """The aggregate of raw rows that gives it."""
    merge: Literal["SUM", "MAX", "MIN"]

    def merged_into(self, table: str) -> str:
        """Return the assignment that merges a new value into a stored one, either of which may be NULL."""
        old, new = f"{table}.{self.column}", f"excluded.{self.column}"
        if self.merge == "SUM":
            return f"{self.column} = COALESCE({old} + {new}, {old}, {new})"
        better = ">" if self.merge == "MAX" else "<"
        return f"{self.column} = CASE WHEN {old} IS NULL OR {new} {better} {old} THEN {new} ELSE {old} END"


def _highest(*columns: str, **expressions: str) -> list[Aggregate]:
    return [Aggregate(name, f"MAX({value})", "MAX") for name, value in _named(columns, expressions)]


def _means(*columns: str, **expressions: str) -> list[Aggregate]:
    """A mean is kept as a sum and a count of its own, since any value may be unknown in some samples."""
    return [
        measure
        for name, value in _named(columns, expressions)
        for measure in (
            Aggregate(f"{name}_sum", f"SUM(CAST({value} AS DOUBLE PRECISION))", "SUM"),
            Aggregate(f"{name}_n", f"COUNT({value})", "SUM"),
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

NODE_MEASURES = [
    _SAMPLES,
    *_highest("cpus", "mem_total", "gpus", "oom_kills", mem_used_peak=_MEM_USED),
    *_means("cpu_busy", "cpu_iowait", "load1", "swap_used", *_TRAFFIC, "power_w", mem_used=_MEM_USED),
    *_means("gpu_util", "gpu_mem", "gpu_power_w"),
]
JOB_MEASURES = [
    _SAMPLES,
    *_highest("cpus", "mem_limit", mem_peak="mem"),
    *_means("cpus_used", "mem", "mem_cache", "io_read_rate", "io_write_rate", "gpus_used", "gpu_mem", "power_w"),
]
LIFE_MEASURES = [
    _SAMPLES,
    Aggregate("first_taken", "MIN(taken)", "MIN"),
    *_highest("user_name", "name", "interval_s", "cpus", "cpu_s", last_taken="taken", cpus_used_peak="cpus_used"),
    *_highest("mem_limit", "mem_kernel_peak", mem_peak="mem", mem_anon_peak="mem - mem_shared"),
    *_highest(mem_shared_peak="mem_shared", mem_cache_peak="mem_cache", gpu_mem_peak="gpu_mem"),
    *_highest("oom_kills", "io_read", "io_write", "gpus"),
    *_over_time(gpu_s="gpus_used", energy_j="power_w"),
    *_means("cpus_used", "mem"),
]
USER_MEASURES = _over_time(cpu_s="cpus_used", mem_byte_s="mem", gpu_s="gpus_used", energy_j="power_w")

OWNER = "COALESCE(user_name, CAST(uid AS TEXT))"
"""The user that a job sample counts for."""


def names(measures: Iterable[Aggregate]) -> str:
    return ", ".join(measure.column for measure in measures)


def of_raw(measures: Iterable[Aggregate]) -> str:
    return ", ".join(f"{measure.of_raw} AS {measure.column}" for measure in measures)


def merged(measures: Iterable[Aggregate]) -> str:
    return ", ".join(f"{measure.merge}({measure.column}) AS {measure.column}" for measure in measures)


def floor_to(step_ms: int) -> str:
    return f"taken / {step_ms} * {step_ms}"
