"""Reads a job's processes and threads from /proc, within a budget."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from nodetide_agent.node.collectors.cpu import TICKS_PER_SECOND
from nodetide_agent.node.collectors.memory import PAGE_BYTES
from nodetide_agent.node.files import number_after, read_file, read_if_possible

# Slurm's own helper is in each step's cgroup, but is no part of the user's work.
_NOT_THE_JOBS = b"slurmstepd"
_UNREADABLE = (OSError, ValueError, IndexError)


class TaskStat(NamedTuple):
    name: bytes
    state: bytes
    major_faults: int
    cpu_s: float
    threads: int
    start_ticks: int
    resident: int
    last_cpu: int | None


@dataclass(slots=True)
class Thread:
    folder: str
    state: bytes
    last_cpu: int | None
    start_ticks: int
    ran_s: float
    waited_s: float | None
    """Time spent waiting for a CPU, if the kernel counts it."""


@dataclass(slots=True)
class ProcessReading:
    stat: TaskStat
    threads: dict[int, Thread]
    """Those that the budget allowed for."""
    file_bytes: tuple[int, int] | None = None


def read_task_stat(path: str) -> TaskStat:
    head, _, tail = read_file(path).rpartition(b")")  # a name may hold spaces and brackets
    row = tail.split(None, 37)
    cpu_s = (int(row[11]) + int(row[12])) / TICKS_PER_SECOND
    last_cpu = int(row[36]) if len(row) > 36 else None
    name = head.partition(b"(")[2]
    return TaskStat(name, row[0], int(row[9]), cpu_s, int(row[17]), int(row[19]), int(row[21]) * PAGE_BYTES, last_cpu)


def some_of_ids(ids: Collection[int], count: int) -> Collection[int]:
    """Choose the same ids at each look, so that they have rates, but in no pattern that a job's own could match."""
    return ids if len(ids) <= count else sorted(ids, key=lambda number: number * 2654435761 % 2**32)[:count]


class TaskReader:
    """Reading a process can wait on a lock that it holds, so `reading` says which one is to blame for a hang."""

    def __init__(self, root: str) -> None:
        self._proc = f"{root}/proc"
        self.reading: int | None = None

    def read(
        self, pids: Collection[int], budget: int, before: Mapping[int, ProcessReading]
    ) -> dict[int, ProcessReading]:
        """Read at most `budget` of these processes, and about as many threads. Each process gets at least one."""
        processes = {pid: before[pid] for pid in pids if pid in before and self._has_slept_on(pid, before[pid])}
        stats = dict(self._stats([pid for pid in pids if pid not in processes]))
        share = min(1.0, budget / max(1, len(processes) + sum(stat.threads for stat in stats.values())))
        may_read_files = True
        for pid, stat in stats.items():
            self.reading = pid
            process = processes[pid] = ProcessReading(stat, dict(self._threads(pid, stat, ceil(share * stat.threads))))
            if may_read_files:
                try:
                    process.file_bytes = self._file_bytes(pid)
                except PermissionError:  # it will be denied for the job's other processes too
                    may_read_files = False
        self.reading = None
        return processes

    def _has_slept_on(self, pid: int, old: ProcessReading) -> bool:
        """A process that has not run at all is as it was, and one small file shows that in place of three."""
        thread = old.threads.get(pid)
        if old.stat.threads > 1 or thread is None or thread.state != b"S" or thread.waited_s is None:
            return False
        self.reading = pid
        return _thread(thread.folder, old.stat) == thread

    def _stats(self, pids: Collection[int]) -> Iterator[tuple[int, TaskStat]]:
        for pid in pids:
            self.reading = pid
            try:
                stat = read_task_stat(f"{self._proc}/{pid}/stat")
            except _UNREADABLE:
                continue  # it has exited, or is hidden from us
            if stat.name != _NOT_THE_JOBS and (stat.state != b"Z" or stat.threads > 1):
                yield pid, stat

    def _threads(self, pid: int, process: TaskStat, count: int) -> Iterator[tuple[int, Thread]]:
        folder = f"{self._proc}/{pid}"
        if process.threads <= 1:
            yield pid, _thread(folder, process)
            return
        try:
            tids = list(map(int, os.listdir(f"{folder}/task")))
        except _UNREADABLE:
            return
        for tid in some_of_ids(tids, count):
            try:
                yield tid, _thread(f"{folder}/task/{tid}", read_task_stat(f"{folder}/task/{tid}/stat"))
            except _UNREADABLE:
                continue

    def _file_bytes(self, pid: int) -> tuple[int, int] | None:
        try:
            content = read_file(f"{self._proc}/{pid}/io")
            return number_after(content, b"rchar:") or 0, number_after(content, b"wchar:") or 0
        except PermissionError:
            raise
        except _UNREADABLE:
            return None


def _thread(folder: str, stat: TaskStat) -> Thread:
    times = read_if_possible(f"{folder}/schedstat").split()
    # A kernel that does not keep these figures has no such file, or gives zeros.
    if len(times) == 3 and all(map(bytes.isdigit, times)) and times[2] != b"0":
        return Thread(folder, stat.state, stat.last_cpu, stat.start_ticks, int(times[0]) / 1e9, int(times[1]) / 1e9)
    return Thread(folder, stat.state, stat.last_cpu, stat.start_ticks, stat.cpu_s, None)
