"""What a group of processes uses, for jobs that no cgroup accounts for."""

from collections.abc import Sequence

from nodetide_agent.node.collectors.cpu import TICKS_PER_SECOND
from nodetide_agent.node.jobs.lives import LifeRecord
from nodetide_agent.node.jobs.processes import Process
from nodetide_schemas.sample import JobSample


class CpuRate:
    """CPU seconds a second between two readings of a counter."""

    __slots__ = ("_seconds", "_time")

    def __init__(self) -> None:
        self._seconds: float | None = None
        self._time = 0.0

    def went_back(self, seconds: float) -> bool:
        return self._seconds is not None and seconds < self._seconds

    def update(self, seconds: float, now: float, node_cpus: int | None) -> float | None:
        before, elapsed = self._seconds, now - self._time
        self._seconds, self._time = seconds, now
        if before is None or seconds < before or elapsed <= 0:
            return None
        rate = round((seconds - before) * 1e3 / elapsed) / 1e3
        # Time is counted in ticks, so a short interval can overshoot.
        return node_cpus if node_cpus and rate > node_cpus else rate


class ProcessCpu:
    """Adds up a group's CPU time scan by scan, so that it keeps what exited processes used."""

    def __init__(self, *, started: bool = False) -> None:
        """The first scan counts all the time that the processes have had, unless the count is already `started`."""
        self._started = started

    def add_scan(self, members: Sequence[Process], life: LifeRecord) -> float:
        if self._started:
            life.cpu_s += sum(process.new_ticks for process in members) / TICKS_PER_SECOND
        else:
            self._started = True
            life.cpu_s = max(life.cpu_s, total_cpu_s(members) - life.cpu_before_s)
        return round(life.cpu_s, 2)


def total_cpu_s(members: Sequence[Process]) -> float:
    """Return the kernel's count for the processes and for all the children that they have waited for."""
    return sum(process.stat.own_ticks + process.stat.children_ticks for process in members) / TICKS_PER_SECOND


def fill_memory(job: JobSample, members: Sequence[Process]) -> None:
    job.mem = sum(process.memory for process in members)
    shared = [process.status.shared for process in members if process.status.shared is not None]
    job.mem_shared = sum(shared) if shared else None
    swapped = [process.status.swapped for process in members if process.status.swapped is not None]
    job.mem_swap = sum(swapped) if swapped else None
