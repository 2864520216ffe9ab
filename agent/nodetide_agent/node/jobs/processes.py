"""The process table, with CPU time that outlives the process that used it."""

import os
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nodetide_agent.node.collectors.cpu import TICKS_PER_SECOND
from nodetide_agent.node.collectors.memory import PAGE_BYTES
from nodetide_agent.node.files import is_live, number_after, read_file, read_if_possible

_KERNEL_THREAD_FLAG = 0x200000
_STATUS_SIZES = (b"RssAnon:", b"RssShmem:", b"HugetlbPages:", b"VmSwap:")


class Stat(NamedTuple):
    name: bytes
    is_zombie: bool
    parent: int
    session: int
    is_kernel_thread: bool
    own_ticks: int
    children_ticks: int
    """CPU time of the children that it has waited for."""
    start_ticks: int
    resident: int


class Status(NamedTuple):
    uid: int | None
    groups: list[bytes]
    anonymous: int | None
    shared: int | None
    huge: int | None
    """Huge pages from the hugetlb pool, which the other counts leave out."""
    swapped: int | None


def parse_stat(stat: bytes) -> Stat:
    head, _, tail = stat.rpartition(b")")  # a name may hold spaces and brackets
    row = tail.split(None, 22)
    return Stat(
        head.partition(b"(")[2],
        row[0] == b"Z" and row[17] == b"1",  # while other threads run, only the first is dead
        int(row[1]),
        int(row[3]),
        bool(int(row[6]) & _KERNEL_THREAD_FLAG),
        int(row[11]) + int(row[12]),
        int(row[13]) + int(row[14]),
        int(row[19]),
        int(row[21]) * PAGE_BYTES,
    )


def parse_status(status: bytes) -> Status:
    try:
        uid = number_after(status, b"Uid:")
        sizes = [None if (kib := number_after(status, key)) is None else kib * 1024 for key in _STATUS_SIZES]
    except (ValueError, IndexError):
        uid, sizes = None, [None] * len(_STATUS_SIZES)
    return Status(uid, status.partition(b"\nGroups:")[2].partition(b"\n")[0].split(), *sizes)


def read_stat(root: str, pid: int) -> Stat | None:
    try:
        return parse_stat(read_file(f"{root}/proc/{pid}/stat"))
    except (OSError, ValueError, IndexError):
        return None


def wall_clock_ms(root: str, start_ticks: int) -> int:
    """Turn a process's start, which counts from the boot, into Unix time."""
    if is_live(f"{root}/proc"):
        # Rounded, so that readers who do not share a record of lives still agree.
        boot_ms = round((time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)) * 10) * 100
    else:
        boot_ms = (number_after(read_if_possible(f"{root}/proc/stat"), b"btime ") or 0) * 1000
    return boot_ms + start_ticks * 1000 // TICKS_PER_SECOND


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    folder: str
    stat: Stat
    raw_stat: bytes
    new_ticks: int
    """CPU time that no earlier scan has counted, with that of children that came and went unseen."""
    job: str | None = None
    """The job that it was last seen in. It stays there when its parent exits."""
    _status: Status | None = field(default=None, repr=False)

    @property
    def status(self) -> Status:
        if self._status is None:
            self._status = parse_status(read_if_possible(f"{self.folder}/status"))
        return self._status

    @property
    def memory(self) -> int:
        """Anonymous, shared and huge pages, or all that is resident where the kernel does not tell them apart."""
        status = self.status
        small = self.stat.resident if status.anonymous is None else status.anonymous + (status.shared or 0)
        return small + (status.huge or 0)

    def update(self, raw_stat: bytes, stat: Stat) -> None:
        self.new_ticks += max(stat.own_ticks - self.stat.own_ticks, 0)
        self.raw_stat, self.stat, self._status = raw_stat, stat, None


class ProcessTable:
    def __init__(self, root: str) -> None:
        self._proc = f"{root}/proc"
        self._kernel_threads: dict[str, int] = {}
        self.processes: dict[int, Process] = {}

    @property
    def sees_everyone(self) -> bool:
        """With `hidepid`, an unprivileged user sees only their own processes."""
        return 1 in self.processes or (bool(self.processes) and not is_live(self._proc))

    def scan(self, skip: Container[int] = (), *, by_user: bool = False) -> None:
        """Read every process but kernel threads and those in `skip`.

        With `by_user`, a process is not charged for waiting for another user's.
        """
        before, self.processes = self.processes, {}
        reaped: dict[int, int] = {}
        kernel_threads = {}
        for name, inode in self._list():
            # A pid that is used again gets a new inode.
            if self._kernel_threads.get(name) == inode:
                kernel_threads[name] = inode
            elif (pid := int(name)) not in skip and (process := self._read(pid, before.get(pid), reaped)):
                if process.stat.is_kernel_thread:
                    kernel_threads[name] = inode
                else:
                    self.processes[pid] = process
        self._kernel_threads = kernel_threads
        gone = [old for pid, old in before.items() if self.processes.get(pid) is not old and pid not in skip]
        self._discount(gone, before, reaped)
        if by_user:
            self._pass_on_other_users_time(gone, before, reaped)
        for pid, ticks in reaped.items():
            self.processes[pid].new_ticks += ticks

    def ancestors(self, process: Process, table: dict[int, Process] | None = None) -> Iterator[Process]:
        table = self.processes if table is None else table
        for _ in range(len(table)):  # readings from different moments could form a loop
            if (parent := table.get(process.stat.parent)) is None:
                return
            yield (process := parent)

    def _list(self) -> list[tuple[str, int]]:
        try:
            with os.scandir(self._proc) as entries:
                return [(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()]
        except FileNotFoundError:
            return []

    def _read(self, pid: int, known: Process | None, reaped: dict[int, int]) -> Process | None:
        if known:
            known.new_ticks = 0
        folder = f"{self._proc}/{pid}"
        try:
            raw_stat = read_file(f"{folder}/stat")
            if known and raw_stat == known.raw_stat:
                return known
            stat = parse_stat(raw_stat)
        except (FileNotFoundError, ProcessLookupError, PermissionError, ValueError, IndexError):
            return None  # it has just exited, or is hidden from us
        if known is None or known.stat.start_ticks != stat.start_ticks:
            process = Process(pid, folder, stat, raw_stat, stat.own_ticks)
            children_ticks = stat.children_ticks
        else:
            process, children_ticks = known, stat.children_ticks - known.stat.children_ticks
            process.update(raw_stat, stat)
        if children_ticks > 0 and not stat.is_kernel_thread:
            reaped[pid] = reaped.get(pid, 0) + children_ticks
        return process

    def _discount(self, gone: list[Process], before: dict[int, Process], reaped: dict[int, int]) -> None:
        """Take from `reaped` the time that was counted while its processes lived.

        An exited process's whole time goes to whoever waits for it: its parent or, for an orphan, a higher ancestor.
        """
        read_again = set()
        for process in gone:
            counted = process.stat.own_ticks + process.stat.children_ticks
            for ancestor in self.ancestors(process, before):
                if not counted:
                    break
                if self.processes.get(ancestor.pid) is not ancestor:
                    continue
                if ancestor.pid not in read_again:  # it may have waited for the child after this scan read it
                    read_again.add(ancestor.pid)
                    new_ticks = ancestor.new_ticks
                    self._read(ancestor.pid, ancestor, reaped)
                    ancestor.new_ticks += new_ticks
                if taken := min(counted, reaped.get(ancestor.pid, 0)):
                    reaped[ancestor.pid] -= taken
                    counted -= taken

    def _pass_on_other_users_time(
        self, gone: list[Process], before: dict[int, Process], reaped: dict[int, int]
    ) -> None:
        """What a process used between the last scan and its exit has gone to the one that waited for it.

        If that one is another user's, move the time to a process of the same user and session, or else drop it.
        """
        # Busiest first, since `sudo` exits together with the command that did the work.
        for process in sorted(gone, key=lambda each: each.stat.own_ticks, reverse=True):
            living = (each for each in self.ancestors(process, before) if self.processes.get(each.pid) is each)
            waiter, uid = next(living, None), process.status.uid
            if waiter and uid is not None and reaped.get(waiter.pid) and waiter.status.uid != uid:
                ticks, session = reaped.pop(waiter.pid), process.stat.session
                fellows = (each for each in self.processes.values() if each.stat.session == session)
                if heir := next((each for each in fellows if each.status.uid == uid), None):
                    heir.new_ticks += ticks
