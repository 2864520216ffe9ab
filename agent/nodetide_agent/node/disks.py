"""Local disk traffic."""

import re

from nodetide_agent.node.collector import Fields
from nodetide_agent.node.files import KernelFile
from nodetide_agent.node.traffic import Counters, TrafficMeter

_SECTOR_BYTES = 512  # in diskstats, whatever the device's own sectors are
# Whole disks only: partitions, RAID and mapped devices repeat the same bytes.
_DISK_ROW = re.compile(
    rb" ((?:sd|vd|xvd|hd|dasd)[a-z]+|nvme\d+n\d+|(?:mmcblk|pmem)\d+) +\d+ +\d+ +(\d+) +\d+ +\d+ +\d+ +(\d+)"
)


def parse_diskstats(diskstats: bytes) -> dict[bytes, Counters]:
    return {
        name: (int(read) * _SECTOR_BYTES, int(written) * _SECTOR_BYTES, 0)
        for name, read, written in _DISK_ROW.findall(diskstats)
    }


class Disks:
    def __init__(self, root: str) -> None:
        self._diskstats = KernelFile(f"{root}/proc/diskstats")
        self._meter = TrafficMeter()

    def read(self, now: float) -> Fields:
        disks = parse_diskstats(self._diskstats.read())
        return {"disk": self._meter.update(disks, now)} if disks else {}
