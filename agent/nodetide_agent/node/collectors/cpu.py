"""CPU time and load."""

import os
from operator import sub

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.files import KernelFile, amount, unsigned

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


CpuTicks = tuple[int, int, int, int, int]
"""User, system, idle, iowait and steal time."""


def parse_cpu_ticks(stat: bytes) -> CpuTicks:
    # The columns after these eight are guest time, which user time already includes.
    user, nice, system, idle, iowait, irq, softirq, steal = map(unsigned, stat.split(None, 9)[1:9])
    return user + nice, system + irq + softirq, idle, iowait, steal


def cpu_shares(before: CpuTicks, after: CpuTicks) -> SampleFields:
    user, system, idle, iowait, steal = changes = list(map(sub, after, before))
    if user < 0:
        return {}
    if system < 0 or idle < 0 or iowait < 0 or steal < 0:  # the kernel's counts may step back a little
        user, system, idle, iowait, steal = (max(change, 0) for change in changes)
    total = user + system + idle + iowait + steal
    if not total:
        return {}
    # Rounding to a number of digits goes through a decimal string, at several times the cost of this.
    return {
        "cpu_busy": round((user + system) * 1e4 / total) / 1e4,
        "cpu_user": round(user * 1e4 / total) / 1e4,
        "cpu_system": round(system * 1e4 / total) / 1e4,
        "cpu_iowait": round(iowait * 1e4 / total) / 1e4,
        "cpu_steal": round(steal * 1e4 / total) / 1e4,
    }


class Cpu:
    def __init__(self, root: str) -> None:
        self._stat = KernelFile(f"{root}/proc/stat")
        self._before: CpuTicks | None = None

    def read(self, now: float) -> SampleFields:
        stat = self._stat.read()
        ticks = parse_cpu_ticks(stat)
        fields = cpu_shares(self._before, ticks) if self._before else {}
        self._before = ticks
        fields["cpus"] = stat.count(b"\ncpu") or None
        fields["cpu_s"] = (ticks[0] + ticks[1]) / TICKS_PER_SECOND
        return fields


class Load:
    def __init__(self, root: str) -> None:
        self._loadavg = KernelFile(f"{root}/proc/loadavg")

    def read(self, now: float) -> SampleFields:
        one, five, fifteen = map(amount, self._loadavg.read().split()[:3])
        return {"load": (one, five, fifteen)}
