"""InfiniBand, Omni-Path, RoCE and EFA ports, whose traffic bypasses the network counters."""

import os
from glob import escape, glob

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.collectors.traffic import Counters, TrafficMeter
from nodetide_agent.node.files import read_number
from nodetide_agent.node.source_health import SourceError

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
    """Return each port's folder of counters. AWS's EFA has none of InfiniBand's, and only its driver's own."""
    folders = []
    for port in glob(f"{escape(root)}/sys/class/infiniband/*/ports/*"):
        if os.path.isdir(f"{port}/counters"):
            folders.append(f"{port}/counters")
        elif os.path.exists(f"{port}/hw_counters/rx_bytes"):
            folders.append(f"{port}/hw_counters")
    return folders


def read_port(folder: str) -> Counters | None:
    if folder.endswith("/hw_counters"):
        received, sent = read_number(f"{folder}/rx_bytes"), read_number(f"{folder}/tx_bytes")
        return None if received is None or sent is None else (received, sent, 0)
    received, sent = read_number(f"{folder}/port_rcv_data"), read_number(f"{folder}/port_xmit_data")
    if received is None or sent is None:
        return None
    errors = sum(read_number(f"{folder}/{name}") or 0 for name in _ERROR_COUNTERS)
    return received * _BYTES_PER_DATA_UNIT, sent * _BYTES_PER_DATA_UNIT, errors


class Infiniband:
    def __init__(self, root: str) -> None:
        self._root = root
        self._meter = TrafficMeter(counts_errors=True)

    def read(self, clock: Clock) -> SampleFields:
        folders = find_ports(self._root)
        if not folders:
            raise FileNotFoundError
        ports = {os.fsencode(folder): counters for folder in folders if (counters := read_port(folder))}
        if not ports:
            raise SourceError(f"no counters can be read in {folders[0]}")
        traffic = self._meter.update(ports, clock())
        if all(folder.endswith("/hw_counters") for folder in folders):
            traffic.errors = None  # no port counts them
        return {"infiniband": traffic}
