"""Which values of a stored run can be true, as SQL over the `runs` table.

A message may hold any time up to the year 9999 and any number up to 1e18, and schedulers do write such values after a
clock jump or an overflow. One of them would swamp every total that it is in, and PostgreSQL fails a whole query on a
quotient that is too large or too small for a float.
"""

_LONGEST_S = 5 * 365 * 86_400
_MOST_UNITS = 100_000_000
_MOST_CPU_S = 1e13
_MOST_BYTES = 2**56
_MOST_JOULES = 1e16
_SHORTEST_S = 1e-6


def _seconds(column: str, most: float) -> str:
    return f"CASE WHEN {column} < {_SHORTEST_S} THEN 0 WHEN {column} <= {most} THEN {column} END"


def size_sql(column: str) -> str:
    return f"CASE WHEN {column} <= {_MOST_BYTES} THEN {column} END"


_BOUNDED = {
    # A run that claims too long a time is not billable, so that value is kept for `is_billable_sql` to see.
    "time_used": f"CASE WHEN time_used < {_SHORTEST_S} THEN 0 ELSE time_used END",
    **{name: _seconds(name, _MOST_CPU_S) for name in ("cpu_s", "measured_cpu_s")},
    "mem": size_sql("mem"),
    "measured_gpus_used": _seconds("measured_gpus_used", _MOST_UNITS),
}
_AS_STORED = """started, ended, state, failed_step_state, time_suspended, task_count, cpus, gpus, nodes, node_count,
    measured_since, measured_until, measured_nodes, measured_oom_kills,
    mem_peak, mem_peak_task, measured_mem_peak, measured_mem_kernel_peak, measured_mem_cache_peak"""

FIGURE_COLUMNS_SQL = ", ".join([_AS_STORED, *(f"{sql} AS {name}" for name, sql in _BOUNDED.items())])
"""Selects the columns that the SQL of `run_figures` reads, with each impossible measurement unknown.

The peaks of memory are as stored, since checking only the one that is chosen, with `size_sql`, costs far less.
"""

ENERGY_SQL = _seconds(
    "COALESCE(measured_energy_j + measured_gpu_energy_j, measured_energy_j, measured_gpu_energy_j)", _MOST_JOULES
)


WAITED_SQL = f"""COALESCE(CASE WHEN time_waited <= {_LONGEST_S} THEN time_waited END,
    CASE WHEN submitted > 0 AND started - submitted BETWEEN 0 AND {_LONGEST_S * 1000}
        THEN (started - submitted) * 0.001 END)"""
ELIGIBLE_WAIT_SQL = f"""CASE WHEN eligible > 0 AND started > 0 AND ABS(started - eligible) <= {_LONGEST_S * 1000}
    THEN CASE WHEN started > eligible THEN (started - eligible) * 0.001 ELSE 0 END END"""


def is_billable_sql(stopped: str) -> str:
    """Return the condition that a run's length and size can be true. `stopped` is SQL for when it was last seen."""
    sizes = " AND ".join(f"COALESCE({name}, 0) <= {_MOST_UNITS}" for name in ("cpus", "gpus", "task_count"))
    length = f"{stopped} - started <= {_LONGEST_S * 1000} AND COALESCE(time_used, 0) <= {_LONGEST_S}"
    return f"({sizes} AND (started = 0 OR {length}))"
