"""Lustre client traffic."""

import os
import re

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.collectors.traffic import Counters, TrafficMeter
from nodetide_agent.node.files import list_folder, read_file
from nodetide_agent.node.source_health import SourceError

# Name, calls, "samples [bytes]", least, most, sum.
_BYTES_ROW = re.compile(rb"^(read|write)_bytes +\d+ samples \[\w+\] +\d+ +\d+ +(\d+)", re.MULTILINE)
_MOUNT_LISTS = ("sys/fs/lustre/llite", "proc/fs/lustre/llite", "sys/kernel/debug/lustre/llite")


def find_mounts(root: str) -> list[str]:
    return sorted({name for folder in _MOUNT_LISTS for name in list_folder(f"{root}/{folder}")})


def parse_stats(stats: bytes) -> Counters:
    sums = dict(_BYTES_ROW.findall(stats))  # a row appears with its first call
    return int(sums.get(b"read", 0)), int(sums.get(b"write", 0)), 0


class Lustre:
    def __init__(self, root: str) -> None:
        self._root = root
        self._meter = TrafficMeter()

    def read(self, clock: Clock) -> SampleFields:
        mounts = {os.fsencode(name): parse_stats(self._read_stats(name)) for name in find_mounts(self._root)}
        if not mounts:
            raise FileNotFoundError
        return {"lustre": self._meter.update(mounts, clock())}

    def _read_stats(self, mount: str) -> bytes:
        try:
            return read_file(f"{self._root}/proc/fs/lustre/llite/{mount}/stats")
        except FileNotFoundError:
            try:
                return read_file(f"{self._root}/sys/kernel/debug/lustre/llite/{mount}/stats")
            except OSError as error:
                raise SourceError(f"{error.strerror}: {error.filename} (it needs debugfs, and root)") from None
