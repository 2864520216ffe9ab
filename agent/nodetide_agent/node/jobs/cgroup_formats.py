"""Parsers of cgroup files."""

import re
from typing import NamedTuple

from nodetide_agent.node.collectors.traffic import Counters
from nodetide_agent.node.files import number_after, unsigned

_V1_UNLIMITED_FROM = 2**62
_LAST_CPU = 16_383
# Some kernels put a device without counters on the same line as the next one.
_V2_IO_ROW = re.compile(rb"(\d+:\d+) rbytes=(\d+) wbytes=(\d+)")
_V1_IO_ROWS = re.compile(rb"^(\d+:\d+) Read (\d+)\n\1 Write (\d+)", re.MULTILINE)


class MemoryUse(NamedTuple):
    unreclaimable: int
    """Anonymous and shared memory."""
    shared: int | None
    cache: int | None
    huge: int | None
    """Huge pages from the hugetlb pool. The kernel lists them only where it charges them to the memory limit."""


def parse_cpu_seconds(content: bytes) -> float:
    """Take v1's `cpuacct.usage` or v2's `cpu.stat`."""
    if content[:1].isdigit():
        return unsigned(content) // 1000 / 1e6
    microseconds = number_after(content, b"usage_usec ")
    if microseconds is None:
        raise ValueError("no usage_usec")
    return microseconds / 1e6


def parse_memory_stat(stat: bytes, *, v1: bool) -> MemoryUse:
    # Only v1's `total_` rows include the steps below a job.
    anonymous = number_after(stat, b"total_rss " if v1 else b"anon ")
    shared = number_after(stat, b"total_shmem " if v1 else b"shmem ")
    files = number_after(stat, b"total_cache " if v1 else b"file ")
    if anonymous is None:
        raise ValueError("no count of anonymous memory")
    # The kernel counts shared memory as cache, but cannot drop it.
    cache = None if files is None else max(files - (shared or 0), 0)
    return MemoryUse(anonymous + (shared or 0), shared, cache, None if v1 else number_after(stat, b"hugetlb "))


def parse_limit(content: bytes) -> int | None:
    if content.startswith((b"max", b"-1")) or int(content) >= _V1_UNLIMITED_FROM:
        return None
    return unsigned(content)


def parse_cpu_max(content: bytes) -> float | None:
    quota, period = content.split()
    limit = parse_limit(quota)
    return None if limit is None else round(limit / unsigned(period), 3)


def count_cpus(cpu_list: bytes) -> int:
    """Count a list such as `0-3,8`."""
    ranges = (part.partition(b"-") for part in cpu_list.strip().split(b",") if part)
    return sum(max(unsigned(last or first) - unsigned(first) + 1, 0) for first, _, last in ranges)


def parse_cpu_list(cpu_list: bytes) -> set[int]:
    ranges = (part.partition(b"-") for part in cpu_list.strip().split(b",") if part)
    return {
        cpu for first, _, last in ranges for cpu in range(unsigned(first), min(unsigned(last or first), _LAST_CPU) + 1)
    }


def parse_io(content: bytes) -> dict[bytes, Counters]:
    """Take v2's `io.stat` or v1's `blkio.throttle.io_service_bytes_recursive`."""
    rows = _V2_IO_ROW.findall(content) or _V1_IO_ROWS.findall(content)
    return {device: (unsigned(read), unsigned(written), 0) for device, read, written in rows}


def parse_oom_kills(content: bytes) -> int | None:
    return number_after(content, b"oom_kill ")
