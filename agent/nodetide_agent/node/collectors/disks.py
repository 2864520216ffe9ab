"""Local disk traffic."""

import os
import re

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.collectors.traffic import Counters, TrafficMeter
from nodetide_agent.node.files import KernelFile

_SECTOR_BYTES = 512  # in diskstats, whatever the device's own sectors are
# Whole disks only: partitions, RAID and mapped devices repeat the same bytes.
_DISK_ROW = re.compile(
    rb" ((?:sd|vd|xvd|hd|dasd)[a-z]+|nvme\d+(?:c\d+)?n\d+|(?:mmcblk|pmem)\d+) +\d+ +\d+ +(\d+) +\d+ +\d+ +\d+ +(\d+)"
)
_NVME_PATH = re.compile(rb"(nvme\d+)c\d+(n\d+)")


def parse_diskstats(diskstats: bytes) -> dict[bytes, Counters]:
    disks = {
        name: (int(read) * _SECTOR_BYTES, int(written) * _SECTOR_BYTES, 0)
        for name, read, written in _DISK_ROW.findall(diskstats)
    }
    # Under NVMe multipath, each path counts its own bytes. Their head, such as nvme0n1 for nvme0c1n1, repeats them on
    # newer kernels and counts nothing on older ones.
    for path in filter(None, map(_NVME_PATH.fullmatch, list(disks))):
        disks.pop(path[1] + path[2], None)
    return disks


def is_virtual(root: str, major_minor: bytes) -> bool:
    """A mapped, RAID or loop device passes its bytes on to another, where they are counted again."""
    try:
        return "/virtual/block/" in os.readlink(f"{root}/sys/dev/block/{major_minor.decode()}")
    except OSError:
        return False


class Disks:
    def __init__(self, root: str) -> None:
        self._diskstats = KernelFile(f"{root}/proc/diskstats")
        self._meter = TrafficMeter()

    def read(self, now: float) -> SampleFields:
        disks = parse_diskstats(self._diskstats.read())
        return {"disk": self._meter.update(disks, now)} if disks else {}
