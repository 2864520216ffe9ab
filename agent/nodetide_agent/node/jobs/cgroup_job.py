"""Reads what one job's cgroup uses."""

import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from nodetide_agent.node.collectors.disks import is_virtual
from nodetide_agent.node.collectors.pressure import RESOURCES, parse_pressure
from nodetide_agent.node.collectors.protocol import LONG_INTERVAL_S, SELDOM_EVERY_S
from nodetide_agent.node.collectors.traffic import TrafficMeter
from nodetide_agent.node.files import KernelFile, list_folder, number_after, read_file, read_if_possible, unsigned
from nodetide_agent.node.jobs import cgroup_formats as formats
from nodetide_agent.node.jobs.discovery import V2, JobCgroup
from nodetide_schemas.sample import JobSample

T = TypeVar("T")

_UNREADABLE = (OSError, ValueError, IndexError, ZeroDivisionError)
# The kernel charges in batches of 256 KiB for each CPU, so the total wanders while the job stands still.
_CHARGE_NOISE = 2**20
_NOT_A_FAULT = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP)
_HUGE_PAGE_USE = re.compile(r"hugetlb\.\w+\.(?:current|usage_in_bytes)")
_HUGE_PAGES_EVERY_S = 29.5


class JobEnded(Exception):
    """The cgroup was removed while it was being read."""


class CgroupFolders(NamedTuple):
    """Where each controller has a job."""

    cpu_time: str | None
    cpu_quota: str | None
    memory: str | None
    is_v1_cpu_time: bool
    is_v1_memory: bool


class Subtree:
    """A cgroup and those below it. A folder is listed again only when it has changed, since each has many files."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._listings: dict[str, tuple[tuple[int, int, int], list[str]]] = {}

    def folders(self) -> list[str]:
        before, self._listings = self._listings, {}
        folders = [self._top]
        for folder in folders:
            try:
                status = os.stat(folder)
                if status.st_nlink == 2:  # it has no subfolder
                    continue
                signature = (status.st_ino, status.st_nlink, status.st_mtime_ns)
                known, children = before.get(folder, (None, []))
                if known != signature:
                    with os.scandir(folder) as entries:
                        children = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
            except OSError:
                if before:  # a step has ended, and another may have taken its place
                    self._listings = {}
                    return self.folders()
                continue
            self._listings[folder] = (signature, children)
            folders.extend(children)
        return folders

    def pids(self) -> dict[int, str]:
        """Return each process with its cgroup. Processes of another pid namespace are listed as 0."""
        return {
            int(pid): folder
            for folder in self.folders()
            for pid in read_if_possible(f"{folder}/cgroup.procs").split()
            if pid.isdigit()
        }


class CgroupReader:
    """Fills a JobSample from v1 controllers where they have the job, and otherwise from v2."""

    def __init__(self, cgroup: JobCgroup, mounts: Mapping[str, str], root: str) -> None:
        self.cgroup = cgroup
        self.fault: str | None = None
        """Why a file of limits or details exists but could not be used."""
        self.use_fault: str | None = None
        """The same for CPU time and memory, as of the last reading."""
        self.memory_has_moved = False
        self._mounts = mounts
        self._root = root
        self._v2 = self._folder(V2)
        cpuacct, self._v1_memory = self._folder("cpuacct"), self._folder("memory")
        self._memory = self._v1_memory or self._v2
        self._cpu_file = _existing(cpuacct, "cpuacct.usage", one_number=True) or _existing(self._v2, "cpu.stat")
        self.has_cpu = self._cpu_file is not None
        self._charge_name = "memory.usage_in_bytes" if self._v1_memory else "memory.current"
        self._find_memory_files()
        self._charge = 0
        self.uncharged_huge_pages = 0
        """Bytes in huge pages that the job holds beside what its memory limit allows."""
        self._huge_pages_due = float("-inf")
        self._read_at = self._parts_read_at = float("-inf")
        self._io = TrafficMeter()
        self._step_oom_kills: dict[tuple[str, int], int] = {}
        self.folder = self._memory or cpuacct or f"{mounts[next(iter(cgroup.inodes))]}/{cgroup.path}"
        """Where the job's processes are listed."""
        self.subtree = Subtree(self.folder)

    def _find_memory_files(self) -> None:
        self._memory_file = _existing(self._memory, "memory.stat")
        self._charge_file = _existing(self._memory, self._charge_name, one_number=True)
        self._swap_file = None if self._v1_memory else _existing(self._v2, "memory.swap.current", one_number=True)
        self.has_memory = self._memory_file is not None
        self._hugetlb = self._folder("hugetlb") or self._v2
        names = list_folder(self._hugetlb) if self._hugetlb and self.has_memory else []
        self._huge_page_files = list(filter(_HUGE_PAGE_USE.fullmatch, names))

    @property
    def folders(self) -> CgroupFolders:
        cpuacct, quota = self._folder("cpuacct"), self._folder("cpu") or self._v2
        return CgroupFolders(cpuacct or self._v2, quota, self._memory, bool(cpuacct), bool(self._v1_memory))

    @property
    def notices_removal(self) -> bool:
        """An open file of a removed cgroup fails, even if another cgroup has taken its name."""
        file = self._cpu_file or self._memory_file
        return file is not None and file.is_open

    @property
    def loses_oom_kills(self) -> bool:
        """v1 counts a kill only in the victim's own cgroup, which goes when its step ends."""
        return self._v1_memory is not None

    def read_use(self, job: JobSample, now: float, *, has_swap: bool) -> None:
        """Read CPU time and memory, which every sample needs afresh."""
        self.use_fault, self.memory_has_moved = None, False
        if self._cpu_file:
            try:
                job.cpu_s = formats.parse_cpu_seconds(self._cpu_file.read())
            except _UNREADABLE as error:
                job.cpu_s = None
                self._end_or_note(self._cpu_file.path, error)
        if not self.has_memory:  # v2 can switch a controller on after the cgroup is made
            self._find_memory_files()
        if self._memory_file:
            try:
                if self._memory_is_steady(job, now):
                    return
                before, stat = job.mem or 0, self._memory_file.read()
                use = formats.parse_memory_stat(stat, v1=bool(self._v1_memory))
                job.mem = use.unreclaimable + (self._read_huge_pages(now) if use.huge is None else use.huge)
                job.mem_shared, job.mem_cache, job.mem_charged = use.shared, use.cache, None
                job.mem_swap = self._read_swap(stat) if has_swap else None
                self.memory_has_moved = abs(job.mem - before) > max(before // 10, _CHARGE_NOISE)
                return
            except _UNREADABLE as error:
                self._end_or_note(self._memory_file.path, error)
        self._parts_read_at = float("-inf")
        charged = self._value(self._memory, self._charge_name, unsigned)
        job.mem, job.mem_shared, job.mem_cache, job.mem_charged = charged, None, None, charged
        job.mem_swap = None

    def _read_huge_pages(self, now: float) -> int:
        """Every pod has a file for each page size, and few use them, so they are read seldom."""
        if self._huge_page_files and now >= self._huge_pages_due:
            self._huge_pages_due = now + _HUGE_PAGES_EVERY_S
            sizes = (self._value(self._hugetlb, name, unsigned) for name in self._huge_page_files)
            self.uncharged_huge_pages = sum(filter(None, sizes))
        return self.uncharged_huge_pages

    def _read_swap(self, stat: bytes) -> int | None:
        if self._swap_file is None:
            return number_after(stat, b"total_swap ")
        try:
            # A page that has been read back keeps its place in swap for a while, and would count twice.
            return max(unsigned(self._swap_file.read()) - (number_after(stat, b"swapcached ") or 0), 0)
        except _UNREADABLE as error:
            self._end_or_note(self._swap_file.path, error)
            return None

    def _memory_is_steady(self, job: JobSample, now: float) -> bool:
        """`memory.stat` is costly for the kernel, so at short intervals the total says if it is worth reading."""
        interval, self._read_at = now - self._read_at, now
        if interval >= LONG_INTERVAL_S or self._charge_file is None:
            return False
        charge = int(self._charge_file.read())
        moved = abs(charge - self._charge)
        if now - self._parts_read_at < SELDOM_EVERY_S and (moved < _CHARGE_NOISE or moved * 100 <= (job.mem or 0)):
            return True
        self._charge, self._parts_read_at = charge, now
        return False

    def read_limits(self, job: JobSample, node_cpus: int | None) -> None:
        limit_file = "memory.limit_in_bytes" if self._v1_memory else "memory.max"
        job.mem_limit = self._value(self._memory, limit_file, formats.parse_limit)
        cpuset = self._count_cpuset()
        if cpuset and node_cpus and cpuset >= node_cpus:
            cpuset = None  # all of the node confines nothing
        job.cpus = min(filter(None, (cpuset, self._read_quota())), default=None)

    def read_details(self, job: JobSample, now: float) -> None:
        self.read_peak(job)
        if self._v2 and (cpu := self._value(self._v2, "cpu.pressure", bytes)):
            others = [self._value(self._v2, f"{name}.pressure", bytes) or b"" for name in RESOURCES[1:]]
            job.pressure = parse_pressure(cpu, *others)
        devices = self._value(self._v2, "io.stat", formats.parse_io)
        if devices is None:
            devices = self._value(self._folder("blkio"), "blkio.throttle.io_service_bytes_recursive", formats.parse_io)
        if devices is not None:
            # A device is listed from its first use, so the sum is the counter.
            disks = [row for device, row in devices.items() if not is_virtual(self._root, device)]
            total = (sum(row[0] for row in disks), sum(row[1] for row in disks), 0)
            job.io = self._io.update({b"": total}, now)

    def read_peak(self, job: JobSample) -> None:
        peak_file = "memory.max_usage_in_bytes" if self._v1_memory else "memory.peak"
        job.mem_kernel_peak = self._value(self._memory, peak_file, unsigned)

    def read_oom_kills(self) -> int | None:
        if not self._v1_memory:
            return self._value(self._v2, "memory.events", formats.parse_oom_kills)
        kills = None
        for folder in self.subtree.folders():
            count = self._value(folder, "memory.oom_control", formats.parse_oom_kills)
            if count is not None:
                kills = 0
            if count:
                try:
                    self._step_oom_kills[folder, os.stat(folder).st_ino] = count
                except OSError:
                    continue
        return sum(self._step_oom_kills.values()) or kills

    def read_limit_hits(self) -> int:
        """Return how often a v1 job has run into its memory limit, with or without swap."""
        names = ("memory.failcnt", "memory.memsw.failcnt")
        return sum(self._value(self._v1_memory, name, unsigned) or 0 for name in names)

    def _count_cpuset(self) -> int | None:
        if folder := self._folder("cpuset"):
            return self._value(folder, "cpuset.cpus", formats.count_cpus)
        asked = self._value(self._v2, "cpuset.cpus", formats.count_cpus)
        if asked == 0:
            return None
        return self._value(self._v2, "cpuset.cpus.effective", formats.count_cpus) or asked

    def _read_quota(self) -> float | None:
        if folder := self._folder("cpu"):
            quota = self._value(folder, "cpu.cfs_quota_us", formats.parse_limit)
            period = quota and self._value(folder, "cpu.cfs_period_us", unsigned)
            return round(quota / period, 3) if quota and period else None
        return self._value(self._v2, "cpu.max", formats.parse_cpu_max)

    def _folder(self, hierarchy: str) -> str | None:
        if hierarchy not in self._mounts:
            return None
        folder = f"{self._mounts[hierarchy]}/{self.cgroup.path}"
        if hierarchy in ("cpu", "blkio", "hugetlb"):  # jobs are not searched for there
            return folder if os.access(folder, os.F_OK) else None
        return folder if hierarchy in self.cgroup.inodes else None

    def _value(self, folder: str | None, name: str, parse: Callable[[bytes], T]) -> T | None:
        if folder is None:
            return None
        try:
            return parse(read_file(f"{folder}/{name}"))
        except _UNREADABLE as error:
            self.fault = _as_fault(f"{folder}/{name}", error) or self.fault
            return None

    def _end_or_note(self, path: str, error: Exception) -> None:
        if isinstance(error, OSError) and (error.errno == errno.ENODEV or not os.path.isdir(os.path.dirname(path))):
            raise JobEnded from None
        self.use_fault = _as_fault(path, error)


def _as_fault(path: str, error: Exception) -> str | None:
    if not isinstance(error, OSError):
        return f"Unexpected content: {path}"
    return None if error.errno in _NOT_A_FAULT else f"{error.strerror}: {path}"


def _existing(folder: str | None, name: str, *, one_number: bool = False) -> KernelFile | None:
    path = f"{folder}/{name}"
    return KernelFile(path, one_number=one_number) if folder and os.access(path, os.F_OK) else None
