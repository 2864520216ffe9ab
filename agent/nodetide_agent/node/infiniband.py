"""InfiniBand, Omni-Path and RoCE ports, whose traffic bypasses the network counters."""

import os
from glob import escape, glob

from nodetide_agent.node.collector import Clock, Fields
from nodetide_agent.node.files import read_number
from nodetide_agent.node.health import SourceError
from nodetide_agent.node.traffic import Counters, TrafficMeter

_BYTES_PER_DATA_UNIT = 4
_ERROR_COUNTERS = (
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
)


def find_ports(root: str) -> list[str]:
    return glob(f"{escape(root)}/sys/class/infiniband/*/ports/*/counters")


def read_port(folder: str) -> Counters | None:
    received, sent = read_number(f"{folder}/port_rcv_data"), read_number(f"{folder}/port_xmit_data")
    if received is None or sent is None:
        return None
    errors = sum(read_number(f"{folder}/{name}") or 0 for name in _ERROR_COUNTERS)
    return received * _BYTES_PER_DATA_UNIT, sent * _BYTES_PER_DATA_UNIT, errors


class Infiniband:
    def __init__(self, root: str) -> None:
        self._root = root
        self._meter = TrafficMeter(counts_errors=True)

    def read(self, clock: Clock) -> Fields:
        folders = find_ports(self._root)
        if not folders:
            raise FileNotFoundError
        ports = {os.fsencode(folder): counters for folder in folders if (counters := read_port(folder))}
        if not ports:
            raise SourceError(f"no counters can be read in {folders[0]}")
        return {"infiniband": self._meter.update(ports, clock())}
