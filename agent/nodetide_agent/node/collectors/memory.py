"""Memory, swap and OOM kills."""

import os
import re

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.collectors.traffic import TrafficMeter
from nodetide_agent.node.files import KernelFile, number_after, read_if_possible, unsigned

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

_ARC_ROW = re.compile(rb"^(size|c_min) +\d+ +(\d+)", re.MULTILINE)
_MEMINFO_KEYS = {
    "mem_total": b"MemTotal:",
    "mem_available": b"MemAvailable:",
    "mem_free": b"MemFree:",
    "mem_cache": b"Cached:",
    "swap_total": b"SwapTotal:",
    "swap_free": b"SwapFree:",
}


def parse_meminfo(meminfo: bytes) -> SampleFields:
    fields = {
        name: kib * 1024 for name, key in _MEMINFO_KEYS.items() if (kib := number_after(meminfo, key)) is not None
    }
    if not fields:
        raise ValueError("meminfo has no memory figures")
    swap_free = fields.pop("swap_free", None)
    if swap_free is not None and "swap_total" in fields:
        fields["swap_used"] = max(fields["swap_total"] - swap_free, 0)
    return fields


def parse_shrinkable_arc(arcstats: bytes) -> int:
    """Return how many bytes of its cache ZFS would give back. Each row is a name, a type and a value."""
    rows = dict(_ARC_ROW.findall(arcstats))
    return max(unsigned(rows[b"size"]) - unsigned(rows[b"c_min"]), 0) if len(rows) == 2 else 0


class Memory:
    def __init__(self, root: str) -> None:
        self._meminfo = KernelFile(f"{root}/proc/meminfo")
        self._arcstats = f"{root}/proc/spl/kstat/zfs/arcstats"

    def read(self, now: float) -> SampleFields:
        fields = parse_meminfo(self._meminfo.read())
        # ZFS keeps its cache outside the page cache, so the kernel takes it for memory that is in use.
        if "mem_available" in fields and os.access(self._arcstats, os.F_OK):
            available = fields["mem_available"] + parse_shrinkable_arc(read_if_possible(self._arcstats))
            fields["mem_available"] = min(available, fields.get("mem_total", available))
        return fields


class Paging:
    def __init__(self, root: str) -> None:
        self._vmstat = KernelFile(f"{root}/proc/vmstat", last_key=b"\noom_kill ")
        self._swap = TrafficMeter()

    def read(self, now: float) -> SampleFields:
        vmstat = self._vmstat.read()
        fields: SampleFields = {"oom_kills": number_after(vmstat, b"oom_kill ")}
        pages_in, pages_out = number_after(vmstat, b"pswpin "), number_after(vmstat, b"pswpout ")
        if pages_in is not None and pages_out is not None:
            fields["swap"] = self._swap.update({b"": (pages_in * PAGE_BYTES, pages_out * PAGE_BYTES, 0)}, now)
        return fields
