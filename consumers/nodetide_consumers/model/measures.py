"""The table of what is measured of a job. Live totals, metrics, stored rows, roll-ups and plots all follow it.

To add a measurement, give `JobSample` the field, have the agent fill it in, and add a line here.
tests/history/test_measures.py then names each column and message field that the line calls for and that is missing.
"""

from typing import Literal, NamedTuple

from nodetide_consumers.model.arithmetic import LARGEST_INTEGER
from nodetide_schemas.sample import JobSample

Unit = Literal["bytes", "count", "cpus", "gpus", "seconds", "share", "bytes a second", "watts", "joules"]


class Summary(NamedTuple):
    """One way of reducing a measure's samples over time. Over a job's nodes, every summary is added up."""

    name: str
    """Its name in `History.values` or in `Usage`. That is also its column, except for a mean."""
    how: Literal["mean", "peak", "counter", "integral"]
    """A mean is stored as MEASURE_sum and MEASURE_n. A counter is the last value of each life, summed over the lives.
    An integral is the sum of each value times its interval."""
    less: str | None = None
    """Another measure, which is taken away from each value first."""


class Metric(NamedTuple):
    name: str
    """What follows `nodetide_job_`, `nodetide_user_` and so on."""
    help: str


class Measure(NamedTuple):
    name: str
    """Its column in `job_samples`."""
    unit: Unit
    field: str | None
    """Where it is in `JobSample`, such as `io.read`. None if it comes from the attribution of GPUs."""
    live: str | None = None
    """The field of `JobState` that holds its sum over the job's nodes."""
    metric: Metric | None = None
    """A measure that has one is also summed by user, account and queue, into the same field of `GroupState`."""
    plot: tuple[Summary, ...] = ()
    """What `job_rollups` keeps of each five minutes, and a job's history shows."""
    run: tuple[Summary, ...] = ()
    """What `job_lives` keeps of a whole life, and `Usage` shows."""
    user: str | None = None
    """The column of `user_rollups` that holds its integral. A user's history shows it as a mean."""


def _mean(name: str) -> Summary:
    return Summary(name, "mean")


def _peak(name: str, less: str | None = None) -> Summary:
    return Summary(name, "peak", less)


def _counter(name: str) -> Summary:
    return Summary(name, "counter")


def _integral(name: str) -> Summary:
    return Summary(name, "integral")


MEASURES = (
    Measure("cpus", "cpus", "cpus", plot=(_peak("cpus"),), run=(_peak("cpus"),)),
    Measure("cpu_s", "seconds", "cpu_s", live="cpu_s", run=(_counter("cpu_s"),)),
    Measure(
        "cpus_used", "cpus", "cpus_used", live="cpus_used", metric=Metric("cpus_used", "CPU seconds a second."),
        plot=(_mean("cpus_used"),), run=(_mean("cpus_used"), _peak("cpus_used_peak")), user="cpu_s",
    ),
    # The stored `mem` is `mem_needed`, which includes swap. Live state shows the two apart.
    Measure(
        "mem", "bytes", "mem", live="mem_used",
        metric=Metric("memory_bytes", "Memory in use that cannot be reclaimed."),
        plot=(_mean("mem"), _peak("mem_peak")),
        run=(_mean("mem_mean"), _peak("mem_peak"), _peak("mem_anon_peak", less="mem_shared")), user="mem_byte_s",
    ),
    Measure("mem_shared", "bytes", "mem_shared", run=(_peak("mem_shared_peak"),)),
    Measure(
        "mem_cache", "bytes", "mem_cache", live="mem_cache", metric=Metric("memory_cache_bytes", "Page cache."),
        plot=(_mean("mem_cache"),), run=(_peak("mem_cache_peak"),),
    ),
    Measure(
        "mem_swap", "bytes", "mem_swap", live="mem_swap", metric=Metric("memory_swap_bytes", "Memory in swap."),
        plot=(_mean("mem_swap"),), run=(_peak("mem_swap_peak"),),
    ),
    Measure("mem_charged", "bytes", "mem_charged"),
    Measure("mem_limit", "bytes", "mem_limit", plot=(_peak("mem_limit"),), run=(_peak("mem_limit"),)),
    Measure("mem_kernel_peak", "bytes", "mem_kernel_peak", run=(_peak("mem_kernel_peak"),)),
    Measure("oom_kills", "count", "oom_kills", live="oom_kills", run=(_counter("oom_kills"),)),
    Measure("procs", "count", "procs", run=(_peak("procs_peak"),)),
    Measure("io_read", "bytes", "io.read", run=(_counter("io_read"),)),
    Measure("io_write", "bytes", "io.write", run=(_counter("io_write"),)),
    Measure("io_read_rate", "bytes a second", "io.read_rate", plot=(_mean("io_read_rate"),)),
    Measure("io_write_rate", "bytes a second", "io.write_rate", plot=(_mean("io_write_rate"),)),
    Measure("pressure_cpu", "share", "pressure.cpu"),
    Measure("pressure_mem", "share", "pressure.mem"),
    Measure("pressure_io", "share", "pressure.io"),
    Measure("gpus", "count", None, run=(_peak("gpus"),)),
    Measure(
        "gpus_used", "gpus", None, live="gpus_used",
        metric=Metric("gpus_used", "The sum of the allocated GPUs' utilisation."),
        plot=(_mean("gpus_used"),), run=(_mean("gpus_used"), _integral("gpu_s")), user="gpu_s",
    ),
    Measure(
        "gpu_mem", "bytes", None, live="gpu_mem", metric=Metric("gpu_memory_bytes", "GPU memory held."),
        plot=(_mean("gpu_mem"),), run=(_peak("gpu_mem_peak"),),
    ),
    Measure("gpu_power_w", "watts", "gpu_power_w", run=(_integral("gpu_energy_j"),)),
    *(
        Measure(name, "gpus", name, run=(_mean(name),))
        for name in ("gpus_sm_active", "gpus_tensor_active", "gpus_mem_active")
    ),
    Measure(
        "power_w", "watts", "power_w", live="power_w", metric=Metric("power_watts", "The share of the nodes' power."),
        plot=(_mean("power_w"),), run=(_integral("energy_j"),), user="energy_j",
    ),
    Measure("energy_j", "joules", "energy_j", live="energy_j"),
)  # fmt: skip


def columns_of(measure: Measure, summary: Summary) -> tuple[str, ...]:
    """Return the columns that store a summary."""
    return (f"{measure.name}_sum", f"{measure.name}_n") if summary.how == "mean" else (summary.name,)


def mem_needed(job: JobSample) -> int | None:
    """Return the memory that a job needs. What is in swap would be in memory if there were room for it."""
    if job.mem is None or not job.mem_swap:
        return job.mem
    return min(job.mem + job.mem_swap, LARGEST_INTEGER)
