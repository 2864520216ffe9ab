"""Disk space that is set aside beside a SQLite file, so that retention can still work when the disk is full.

Even a DELETE is first written to the write-ahead log, and that log cannot be emptied until the database file has room
for every page in it. So a store that had filled its disk to the last byte could never free any of it.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path

from nodetide_runtime.private_files import private_opener

_MIB = 2**20
_LEAST_ROOM = 4 * _MIB
_MOST_ROOM = 128 * _MIB
_SHRINK_BY = 64 * _MIB

DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


class SpaceReserve:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = Path(f"{database}-reserve")

    def free_bytes(self) -> int:
        disk = os.statvfs(self._database)
        return disk.f_bavail * disk.f_frsize

    def is_needed(self) -> bool:
        """Return whether the disk has too little room left for a transaction."""
        return self._database.exists() and self.free_bytes() < _working_room(self._database.stat().st_size)

    def grow_for(self, size: int) -> None:
        """Set aside what a database of this size needs, or raise OSError if the disk is too full."""
        try:
            self._resize(self._wanted(size))
        except OSError as error:
            # A role that shares the store may have no right to the file, whose owner then keeps it up.
            if error.errno in DISK_IS_FULL:
                raise

    def restore(self, size: int) -> None:
        """Set aside as much of that as can be had, before another program takes it."""
        with suppress(OSError):
            held = self._path.stat().st_size if self._path.exists() else 0
            self._resize(min(self._wanted(size), held + self.free_bytes()))

    def _wanted(self, size: int) -> int:
        unwritten = max(0, size - self._database.stat().st_size)
        return -(-(unwritten + _working_room(size)) // _MIB) * _MIB

    def _resize(self, wanted: int) -> None:
        with open(self._path, "ab", buffering=0, opener=private_opener) as file:
            held = file.tell()
            if held < wanted:
                os.posix_fallocate(file.fileno(), held, wanted - held)
            elif held > wanted + _SHRINK_BY:
                file.truncate(wanted)

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _working_room(size: int) -> int:
    return min(max(size // 4, _LEAST_ROOM), _MOST_ROOM)
