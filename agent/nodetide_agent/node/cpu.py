"""CPU time and load."""

import os
from typing import NamedTuple

from nodetide_agent.node.collector import Fields
from nodetide_agent.node.files import KernelFile, amount, unsigned

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class CpuTicks(NamedTuple):
    user: int
    system: int
    idle: int
    iowait: int
    steal: int


def parse_cpu_ticks(stat: bytes) -> CpuTicks:
    # The columns after these eight are guest time, which user time already includes.
    user, nice, system, idle, iowait, irq, softirq, steal = map(unsigned, stat.split(None, 9)[1:9])
    return CpuTicks(user + nice, system + irq + softirq, idle, iowait, steal)


def cpu_shares(before: CpuTicks, after: CpuTicks) -> Fields:
    if after.user < before.user:
        return {}
    # The kernel's idle and iowait counts may step back a little.
    user, system, idle, iowait, steal = [max(new - old, 0) for old, new in zip(before, after, strict=True)]
    total = user + system + idle + iowait + steal
    if not total:
        return {}
    return {
        "cpu_busy": round((user + system) / total, 4),
        "cpu_user": round(user / total, 4),
        "cpu_system": round(system / total, 4),
        "cpu_iowait": round(iowait / total, 4),
        "cpu_steal": round(steal / total, 4),
    }


class Cpu:
    def __init__(self, root: str) -> None:
        self._stat = KernelFile(f"{root}/proc/stat")
        self._before: CpuTicks | None = None

    def read(self, now: float) -> Fields:
        stat = self._stat.read()
        ticks = parse_cpu_ticks(stat)
        fields = cpu_shares(self._before, ticks) if self._before else {}
        self._before = ticks
        fields["cpus"] = stat.count(b"\ncpu") or None
        fields["cpu_s"] = (ticks.user + ticks.system) / TICKS_PER_SECOND
        return fields


class Load:
    def __init__(self, root: str) -> None:
        self._loadavg = KernelFile(f"{root}/proc/loadavg")

    def read(self, now: float) -> Fields:
        one, five, fifteen = map(amount, self._loadavg.read().split()[:3])
        return {"load": (one, five, fifteen)}
