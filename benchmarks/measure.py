"""What all benchmarks share: CPU time, medians with their spread, and the form of a result."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="run small, only to show that the benchmark works")
    return parser.parse_args()


def process_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all of a process's threads, to the nanosecond."""
    # This is what clock_getcpuclockid(3) computes; /proc/PID/stat counts only whole ticks.
    return time.clock_gettime((~pid << 3) | 2)


def family_cpu_seconds(pid: int) -> float:
    """Count a server's children too, as PostgreSQL works in them."""
    parent = psutil.Process(pid)
    seconds = process_cpu_seconds(pid) + parent.cpu_times().children_user + parent.cpu_times().children_system
    for child in parent.children():
        with suppress(OSError):  # it has just ended
            seconds += process_cpu_seconds(child.pid)
    return seconds


def resident_mib(pid: int, field: str = "VmRSS") -> float:
    """Return a process's resident memory, or with `VmHWM` its peak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def cpu_seconds_of(work: Callable[[], object]) -> float:
    """Return the CPU time that all threads of this process spend on `work`."""
    start = time.process_time()
    work()
    return time.process_time() - start


def report(name: str, values: Sequence[float], unit: str = "", *, at_most: float = 0, at_least: float = 0) -> None:
    """Print the median of `values` with its range, and whether it meets a target."""
    median = statistics.median(values)
    line = f"{name}: {_figure(median)} {unit}".rstrip()
    if len(values) > 1:
        line += f" ({_figure(min(values))} to {_figure(max(values))}, n={len(values)})"
    if at_most:
        line += f" [target {_figure(at_most)} or less: {'met' if median <= at_most else 'MISSED'}]"
    if at_least:
        line += f" [target {_figure(at_least)} or more: {'met' if median >= at_least else 'MISSED'}]"
    print(line, flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
