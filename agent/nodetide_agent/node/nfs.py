"""NFS client traffic."""

import os
import re

from nodetide_agent.node.collector import Clock, Fields
from nodetide_agent.node.files import read_file
from nodetide_agent.node.traffic import Counters, TrafficMeter

_MOUNT = re.compile(rb"\S+ mounted on (\S+) with fstype nfs4? ")
# The first four columns count what programs asked for, and the next two what went to and from the server.
_SERVER_BYTES = re.compile(rb"\n\s*bytes:(?:\s+\d+){4}\s+(\d+)\s+(\d+)")


def _process_folder(root: str) -> str:
    """In a container, the first process sees the host's mounts."""
    return f"{root}/proc/1" if root and os.access(f"{root}/proc/1/mountstats", os.R_OK) else f"{root}/proc/self"


def has_mounts(root: str) -> bool:
    return _MOUNT.search(read_file(f"{_process_folder(root)}/mountstats", long_records=True)) is not None


def parse_mountstats(mountstats: bytes, mountinfo: bytes) -> dict[bytes, Counters]:
    """Return counters by file system, since all mounts of one show the same counters."""
    device_at = {row[4]: row[2] for row in map(bytes.split, mountinfo.splitlines())}
    file_systems = {}
    for section in (b"\n" + mountstats).split(b"\ndevice "):
        if (mount := _MOUNT.match(section)) and (moved := _SERVER_BYTES.search(section)):
            file_systems[device_at.get(mount[1], mount[1])] = (int(moved[1]), int(moved[2]), 0)
    return file_systems


class Nfs:
    def __init__(self, root: str) -> None:
        self._folder = _process_folder(root)
        self._meter = TrafficMeter()

    def read(self, clock: Clock) -> Fields:
        mountstats = read_file(f"{self._folder}/mountstats", long_records=True)
        mounts = parse_mountstats(mountstats, read_file(f"{self._folder}/mountinfo", long_records=True))
        return {"nfs": self._meter.update(mounts, clock())}
