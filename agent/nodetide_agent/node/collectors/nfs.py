"""NFS client traffic."""

import os
import re

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.collectors.traffic import Counters, TrafficMeter
from nodetide_agent.node.files import read_file
from nodetide_agent.node.source_health import SourceError

_MOUNT = re.compile(rb"\S+ mounted on (\S+) with fstype nfs4? ")
# The first four columns count what programs asked for, and the next two what went to and from the server.
_SERVER_BYTES = re.compile(rb"\n\s*bytes:(?:\s+\d+){4}\s+(\d+)\s+(\d+)")
_MOUNTINFO_ROW = re.compile(rb"^\d+ \d+ (\d+:\d+) \S+ (\S+) .* - nfs4? ", re.MULTILINE)


def _process_folder(root: str) -> str:
    """In a container, the first process sees the host's mounts, but only root may read its counters."""
    return f"{root}/proc/1" if root and os.access(f"{root}/proc/1/mountstats", os.R_OK) else f"{root}/proc/self"


def _mounts_of_host(root: str) -> dict[bytes, bytes]:
    """From inside a container, return a mount point of each of the host's NFS file systems, by device."""
    try:
        return dict(_MOUNTINFO_ROW.findall(read_file(f"{root}/proc/1/mountinfo", long_records=True))) if root else {}
    except OSError:
        return {}


def has_mounts(root: str) -> bool:
    if _mounts_of_host(root):
        return True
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
        self._root = root
        self._folder = _process_folder(root)
        self._meter = TrafficMeter()

    def read(self, clock: Clock) -> SampleFields:
        of_host = _mounts_of_host(self._root)
        mountstats = read_file(f"{self._folder}/mountstats", long_records=True)
        mountinfo = read_file(f"{self._folder}/mountinfo", long_records=True)
        own = dict(_MOUNTINFO_ROW.findall(mountinfo)) if of_host else {}
        # All mounts of a file system share its device number and its counters, so the container's own mount will do.
        if unseen := [point for device, point in of_host.items() if device not in own]:
            raise SourceError(f"{os.fsdecode(unseen[0])} is mounted on the node, but not in the agent's container")
        return {"nfs": self._meter.update(parse_mountstats(mountstats, mountinfo), clock())}
