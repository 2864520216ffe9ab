"""Network traffic."""

import os

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.collectors.traffic import Counters, TrafficMeter
from nodetide_agent.node.files import KernelFile, list_folder
from nodetide_agent.node.source_health import SourceError

_CHOOSE_AGAIN_S = 60


def split_interfaces(net_dev: bytes) -> dict[bytes, bytes]:
    rows = (line.rpartition(b":") for line in net_dev.splitlines())
    return {name.strip(): columns for name, colon, columns in rows if colon}


def parse_counters(row: bytes) -> Counters:
    columns = row.split()
    return int(columns[0]), int(columns[8]), int(columns[2]) + int(columns[10])


class Network:
    """Counts physical interfaces only: bonds, bridges and VLANs repeat the same bytes."""

    def __init__(self, root: str) -> None:
        self._interfaces = f"{root}/sys/class/net"
        # In a container `net` is the container's own, and the first process has the host's.
        of_host = f"{root}/proc/1/net/dev"
        self._net_dev = KernelFile(of_host if root and os.access(of_host, os.R_OK) else f"{root}/proc/net/dev")
        self._meter = TrafficMeter(counts_errors=True)
        self._names: set[bytes] = set()
        self._counted: list[bytes] = []
        self._next_choice = float("-inf")

    def read(self, now: float) -> SampleFields:
        rows = split_interfaces(self._net_dev.read())
        if rows.keys() != self._names or now >= self._next_choice:
            self._counted = list(map(os.fsencode, self._choose(list(map(os.fsdecode, rows)))))
            self._names, self._next_choice = set(rows), now + _CHOOSE_AGAIN_S
        if not self._counted:
            return {}
        return {"net": self._meter.update({name: parse_counters(rows[name]) for name in self._counted}, now)}

    def _choose(self, names: list[str]) -> list[str]:
        physical = list(filter(self._is_physical, names))
        if not physical and any(map(self._is_physical, list_folder(self._interfaces))):
            raise SourceError(f"{self._net_dev.path} shows a container's interfaces, and not the node's")
        software = set(names).difference(physical)
        outermost = [name for name in physical if not self._is_part_of_a_device(name, software)]
        return outermost or physical or [name for name in names if name != "lo"]

    def _is_physical(self, name: str) -> bool:
        return os.path.exists(f"{self._interfaces}/{name}/device")

    def _is_part_of_a_device(self, name: str, software: set[str]) -> bool:
        """Some clouds put a virtual function below a synthetic device, whose counters include the function's.

        A bond or a bridge is a master too, but it is not counted, so its members are.
        """
        master = f"{self._interfaces}/{name}/master"
        return os.path.exists(master) and os.path.basename(os.path.realpath(master)) not in software
