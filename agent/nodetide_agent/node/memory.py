"""Memory, swap and OOM kills."""

import os

from nodetide_agent.node.collector import Fields
from nodetide_agent.node.files import KernelFile, number_after
from nodetide_agent.node.traffic import TrafficMeter

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

_MEMINFO_KEYS = {
    "mem_total": b"MemTotal:",
    "mem_available": b"MemAvailable:",
    "mem_free": b"MemFree:",
    "mem_cache": b"Cached:",
    "swap_total": b"SwapTotal:",
    "swap_free": b"SwapFree:",
}


def parse_meminfo(meminfo: bytes) -> Fields:
    fields = {
        name: kib * 1024 for name, key in _MEMINFO_KEYS.items() if (kib := number_after(meminfo, key)) is not None
    }
    if not fields:
        raise ValueError("meminfo has no memory figures")
    swap_free = fields.pop("swap_free", None)
    if swap_free is not None and "swap_total" in fields:
        fields["swap_used"] = max(fields["swap_total"] - swap_free, 0)
    return fields


class Memory:
    def __init__(self, root: str) -> None:
        self._meminfo = KernelFile(f"{root}/proc/meminfo")

    def read(self, now: float) -> Fields:
        return parse_meminfo(self._meminfo.read())


class Paging:
    def __init__(self, root: str) -> None:
        self._vmstat = KernelFile(f"{root}/proc/vmstat", last_key=b"\noom_kill ")
        self._swap = TrafficMeter()

    def read(self, now: float) -> Fields:
        vmstat = self._vmstat.read()
        fields: Fields = {"oom_kills": number_after(vmstat, b"oom_kill ")}
        pages_in, pages_out = number_after(vmstat, b"pswpin "), number_after(vmstat, b"pswpout ")
        if pages_in is not None and pages_out is not None:
            fields["swap"] = self._swap.update({b"": (pages_in * PAGE_BYTES, pages_out * PAGE_BYTES, 0)}, now)
        return fields
