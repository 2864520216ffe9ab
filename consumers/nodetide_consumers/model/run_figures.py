"""A run's CPU time, mean CPUs and peak memory, from its accounting and from what agents measured.

Each rule is written twice, side by side: in Python for one run, and in SQL over the `runs` table, since reports sum
millions of rows. tests/reports/test_one_model.py checks that the two agree.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from nodetide_consumers.model.arithmetic import highest, storable_total
from nodetide_schemas.scheduler import Job


class MeasuredPart(NamedTuple):
    """What one node measured of a run, in one life or in all of them."""

    node: str
    until: int
    cpu_s: float | None
    mem_peak: int | None
    gpu_s: float | None
    energy_j: float | None
    mem_kernel_peak: int | None
    mem_cache_peak: int | None
    oom_kills: int | None
    gpu_energy_j: float | None


class MeasuredRun(NamedTuple):
    """What agents measured of a run: the `measured_*` columns of `runs`."""

    until: int | None = None
    nodes: int | None = None
    cpu_s: float | None = None
    mem_peak: int | None = None
    gpu_s: float | None = None
    energy_j: float | None = None
    mem_kernel_peak: int | None = None
    mem_cache_peak: int | None = None
    oom_kills: int | None = None
    gpu_energy_j: float | None = None
    since: int | None = None
    """When its first sample's interval began. Only the store has this."""
    gpus_used: float | None = None
    """The sum of its GPUs' mean utilisation. Only the store has this, and only if it is known of every node."""


def measured_run(parts: Sequence[MeasuredPart]) -> MeasuredRun:
    if len(parts) <= 1:
        return MeasuredRun(parts[0].until, 1, *parts[0][2:]) if parts else MeasuredRun()
    return MeasuredRun(
        max(part.until for part in parts),
        len({part.node for part in parts}),
        storable_total(part.cpu_s for part in parts),
        _summed_peaks((part.node, part.mem_peak) for part in parts),
        storable_total(part.gpu_s for part in parts),
        storable_total(part.energy_j for part in parts),
        _summed_peaks((part.node, part.mem_kernel_peak) for part in parts),
        _summed_peaks((part.node, part.mem_cache_peak) for part in parts),
        storable_total(part.oom_kills for part in parts),
        storable_total(part.gpu_energy_j for part in parts),
    )


def _summed_peaks(values: Iterable[tuple[str, int | None]]) -> int | None:
    peaks: dict[str, int] = {}
    for node, value in values:
        if value is not None:
            peaks[node] = max(value, peaks.get(node, 0))
    return storable_total(peaks.values())


def node_count(job: Job) -> int | None:
    """Return how many nodes a job holds or asks for, if its scheduler says."""
    return len(job.allocations) or job.nodes


def are_all_nodes(reporting: int, count: int | None) -> bool:
    """Tell whether that many nodes are all of a job's, given its `node_count`."""
    return reporting >= (count or 1)


# The runs that 0.1.0 stored have no `node_count`.
_ALL_NODES_SQL = "measured_nodes >= COALESCE(node_count, nodes, 1)"


def elapsed(job: Job, now: int) -> float:
    """Return the seconds for which a run has run, without suspensions."""
    if job.time_used is not None and (job.end is not None or job.state == "suspended"):
        return job.time_used
    return 0.0 if job.start is None else max(0.0, _seconds_run(job, now if job.end is None else job.end))


def elapsed_sql(stopped: str) -> str:
    """`stopped` is SQL for when the run ended or was last seen. The result may be below zero."""
    return f"COALESCE(time_used, {_seconds_run_sql(stopped)})"


def _seconds_run(job: Job, until: int) -> float:
    return (until - (job.start or 0)) / 1000 - (job.time_suspended or 0)


def _seconds_run_sql(until: str) -> str:
    return f"({until} - started) * 0.001 - COALESCE(time_suspended, 0)"


def cpu_time(job: Job, measured: MeasuredRun) -> float | None:
    """Return the larger of the two figures, since each can only miss CPU time. Neither is ever extrapolated."""
    return highest((job.cpu_s, measured.cpu_s))


CPU_TIME_SQL = "CASE WHEN cpu_s IS NULL OR measured_cpu_s > cpu_s THEN measured_cpu_s ELSE cpu_s END"


def mean_cpus(job: Job, measured: MeasuredRun, seconds: float) -> float | None:
    """Return the CPUs that a run used on average over `seconds`, which is its `elapsed`.

    Accounting may be a little low, from rounding or because it was read before the end. Below half of what agents
    measured it is not believed at all: some schedulers record nothing of a job that was killed.
    """
    is_believed = job.cpu_s is not None and job.cpu_s * 2 >= (measured.cpu_s or 0)
    if not (is_believed and job.end is not None) and (mean := _measured_mean(job, measured)) is not None:
        return mean
    return (cpu_time(job, measured) or 0) / seconds if is_believed and seconds > 0 else None


def _measured_mean(job: Job, measured: MeasuredRun) -> float | None:
    if measured.cpu_s is None or measured.until is None or not job.start or not is_wholly_measured(job, measured):
        return None
    span = _seconds_run(job, measured.until if job.end is None else min(measured.until, job.end))
    return measured.cpu_s / span if span > 0 else None


def mean_cpus_sql(seconds: str) -> str:
    is_believed = "cpu_s * 2 >= COALESCE(measured_cpu_s, 0)"
    accounted = f"CASE WHEN {seconds} > 0 THEN {CPU_TIME_SQL} / ({seconds}) END"
    span = _seconds_run_sql("CASE WHEN measured_until > ended THEN ended ELSE measured_until END")
    return f"""CASE WHEN ended IS NOT NULL AND {is_believed} THEN {accounted}
        WHEN measured_cpu_s IS NOT NULL AND started > 0 AND {_ALL_NODES_SQL} AND {span} > 0
            THEN measured_cpu_s / ({span})
        WHEN {is_believed} THEN {accounted} END"""


MEAN_GPUS_SQL = f"CASE WHEN {_ALL_NODES_SQL} THEN measured_gpus_used END"


def sampled_share_sql(stopped: str) -> str:
    """Return SQL for the share of a run's nodes and time that agents measured."""
    first = "CASE WHEN measured_since > started THEN measured_since ELSE started END"
    last = f"CASE WHEN measured_until < {stopped} THEN measured_until ELSE {stopped} END"
    nodes = f"CASE WHEN {_ALL_NODES_SQL} THEN 1.0 ELSE measured_nodes * 1.0 / COALESCE(node_count, nodes) END"
    return f"CASE WHEN {last} > {first} THEN ({last} - {first}) * {nodes} / ({stopped} - started) END"


def wasted(held: float | None, used: float | None, seconds: float) -> float | None:
    """Return the CPU or GPU seconds that a run held and did not use, given its mean use and its `elapsed`."""
    return max(0.0, held - used) * seconds if held and used is not None else None


def wasted_sql(held: str, used: str, seconds: str) -> str:
    return f"CASE WHEN {held} > {used} THEN ({held} - {used}) * {seconds} WHEN {held} > 0 AND {used} >= 0 THEN 0 END"


def wasted_cpu_s_sql(seconds: str) -> str:
    """The same from `mean_cpus_sql` is too long for PostgreSQL to index. This is below 0 for a run that overran."""
    is_believed = "cpu_s * 2 >= COALESCE(measured_cpu_s, 0)"
    span = _seconds_run_sql("CASE WHEN measured_until > ended THEN ended ELSE measured_until END")
    # Adding a little keeps the quotient from being too small for a float, which PostgreSQL calls an error.
    return f"""cpus * {seconds} - CASE
        WHEN (ended IS NULL OR cpu_s IS NULL OR NOT {is_believed}) AND measured_cpu_s >= 0 AND {_ALL_NODES_SQL}
            AND {span} > 0.001 THEN (measured_cpu_s + 1e-9) / ({span}) * ({seconds} + 1e-9)
        WHEN {is_believed} THEN {CPU_TIME_SQL} END"""


def is_wholly_measured(job: Job, measured: MeasuredRun) -> bool:
    return are_all_nodes(measured.nodes or 0, node_count(job))


def ran_out_of_memory(job: Job, measured: MeasuredRun) -> bool:
    """A kill as the time limit ends a job is the scheduler's own."""
    was_killed = bool(measured.oom_kills) and job.state != "timeout"
    return was_killed or "out_of_memory" in (job.state, job.failed_step_state)


_RAN_OUT_SQL = """(measured_oom_kills > 0 AND state <> 'timeout'
    OR state = 'out_of_memory' OR failed_step_state = 'out_of_memory')"""


class Peak(NamedTuple):
    size: int
    source: Literal["samples", "kernel", "accounting", "limit"]


def peak_memory(job: Job, measured: MeasuredRun) -> Peak | None:
    """Return the most memory that a run is known to have held, and that could not be reclaimed.

    The kernel's peak and accounting's see what happens between samples, but may include page cache, so the most cache
    that agents saw is taken off them. Accounting's 0 means that it never looked.
    """
    cache, accounted = measured.mem_cache_peak or 0, max(job.mem_peak or 0, job.mem_peak_task or 0)
    was_killed = bool(job.mem) and ran_out_of_memory(job, measured)
    if not (was_killed or accounted or (measured.mem_peak is not None and is_wholly_measured(job, measured))):
        return None
    peaks = [
        Peak(measured.mem_peak or 0, "samples"),
        Peak((measured.mem_kernel_peak or 0) - cache, "kernel"),
        Peak(accounted - cache, "accounting"),
        Peak((job.mem or 0) if was_killed else 0, "limit"),
    ]
    return max(peaks, key=lambda peak: peak.size)


def peak_memory_sql(greatest: str) -> str:
    """`greatest` is the database's function for the largest of its arguments."""
    accounted = f"{greatest}(COALESCE(mem_peak, 0), COALESCE(mem_peak_task, 0))"
    less_cache = (
        f"{greatest}(COALESCE(measured_mem_kernel_peak, 0), {accounted}) - COALESCE(measured_mem_cache_peak, 0)"
    )
    seen = f"COALESCE(measured_mem_peak, 0), {less_cache}"
    return f"""CASE WHEN {_RAN_OUT_SQL} AND mem > 0 THEN {greatest}(mem, {seen})
        WHEN measured_nodes IS NULL THEN NULLIF({accounted}, 0)
        WHEN mem_peak > 0 OR mem_peak_task > 0 OR measured_mem_peak IS NOT NULL AND {_ALL_NODES_SQL}
            THEN {greatest}({seen}) END"""
