"""Network traffic."""

import os

from nodetide_agent.node.collector import Fields
from nodetide_agent.node.files import KernelFile
from nodetide_agent.node.traffic import Counters, TrafficMeter


def split_interfaces(net_dev: bytes) -> dict[bytes, bytes]:
    rows = (line.rpartition(b":") for line in net_dev.splitlines())
    return {name.strip(): columns for name, colon, columns in rows if colon}


def parse_counters(row: bytes) -> Counters:
    columns = row.split()
    return int(columns[0]), int(columns[8]), int(columns[2]) + int(columns[10])


class Network:
    """Counts physical interfaces only: bonds, bridges and VLANs repeat the same bytes."""

    def __init__(self, root: str) -> None:
        self._root = root
        # In a container `net` is the container's own, and the first process has the host's.
        of_host = f"{root}/proc/1/net/dev"
        self._net_dev = KernelFile(of_host if root and os.access(of_host, os.R_OK) else f"{root}/proc/net/dev")
        self._meter = TrafficMeter(counts_errors=True)
        self._names: set[bytes] = set()
        self._counted: list[bytes] = []

    def read(self, now: float) -> Fields:
        rows = split_interfaces(self._net_dev.read())
        if rows.keys() != self._names:
            self._names = set(rows)
            physical = [
                name for name in rows if os.path.exists(f"{self._root}/sys/class/net/{os.fsdecode(name)}/device")
            ]
            self._counted = physical or [name for name in rows if name != b"lo"]
        if not self._counted:
            return {}
        return {"net": self._meter.update({name: parse_counters(rows[name]) for name in self._counted}, now)}
