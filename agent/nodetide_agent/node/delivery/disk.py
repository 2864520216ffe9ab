"""The spool's files.

    FOLDER/lock                     held by the one agent that uses the folder
    FOLDER/CLUSTER.v1/progress      which records are pending, and the count of drops
    FOLDER/CLUSTER.v1/INDEX.spool   a segment: records numbered from INDEX, only ever appended

A record is pending until Kafka acknowledges it or it is dropped. Each record is written before the progress file lists
it as pending. One write of that file both counts a drop and removes the record from the list. So a crash at any point
neither loses a record nor counts a drop twice.
"""

import bisect
import contextlib
import errno
import fcntl
import logging
import os
import re
from collections.abc import Collection

from nodetide_agent.node.delivery.entry import SpoolEntry, pack_record, unpack_records
from nodetide_agent.node.delivery.progress import PROGRESS_BYTES, SpoolProgress
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

# A replay reads a whole segment into memory, so segments are small unless a large spool would need too many.
_SMALL_SEGMENT_BYTES = 64 * 1024
_LARGE_SEGMENT_BYTES = 256 * 1024
_SEGMENT_NAME = re.compile(r"[0-9]{16}\.spool")
# These errors mean that a file's content is lost. Any other may be temporary, so its records stay pending.
_CONTENT_IS_LOST = (errno.ENOENT, errno.EIO, errno.EISDIR, errno.EBADMSG)


class SpoolInUse(NodetideError):
    """Another agent holds the spool's lock."""


class DiskSpool:
    """Any method may raise OSError, and leaves the spool usable when it does."""

    def __init__(self, folder: str, cluster: str, capacity: int) -> None:
        self._root = folder
        self._folder = os.path.join(folder, f"{cluster}.v1")
        self._capacity = capacity
        self._segment_limit = min(max(capacity // 1024, _SMALL_SEGMENT_BYTES), _LARGE_SEGMENT_BYTES, capacity // 8)
        self._lock = self._progress_file = self._appending = -1
        self._starts: list[int] = []
        self._sizes: dict[int, int] = {}
        self._size = 0
        self._read_ahead: dict[int, SpoolEntry] = {}
        self._saved = b""
        try:
            self._claim_folder()
            self._find_segments()
            self.progress = self._recover()
            self.save()
        except BaseException:
            self.close()
            raise

    def append(self, entry: SpoolEntry, in_flight: Collection[SpoolEntry]) -> None:
        """Write the entry and give it its index. Make room by dropping the oldest."""
        index = self.progress.next_index
        record = pack_record(entry, index, self.progress.dropped)
        if self._appending < 0 or self._sizes[self._starts[-1]] >= self._segment_limit:
            self._start_segment(index)
        try:
            written = os.write(self._appending, record)
            self._sizes[self._starts[-1]] += written
            self._size += written
            if written < len(record):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self._end_segment()
            raise
        entry.index = index
        self.progress.add(index)
        if self._size > self._capacity:
            self.delete_delivered()
        while self._size > self._capacity and len(self._starts) > 1:
            self._drop(0, self._starts[1], {entry.index for entry in in_flight})
            self._delete(self._starts[0])

    def oldest(self, in_flight: Collection[SpoolEntry]) -> SpoolEntry | None:
        """Return the oldest pending entry that is not in flight, counting those that turn out to be damaged."""
        busy = {entry.index for entry in in_flight}
        while (index := next((index for index in self.progress if index not in busy), None)) is not None:
            if index not in self._read_ahead:
                self._read_segment_of(index, busy)
            if index in self._read_ahead:
                return self._read_ahead.pop(index)
        return None

    def save(self) -> None:
        packed = self.progress.pack()
        if packed != self._saved:
            os.pwrite(self._progress_file, packed, 0)
            self._saved = packed

    def sync(self) -> None:
        """Make the pending records survive a power cut."""
        if self._appending >= 0:
            os.fdatasync(self._appending)
            if os.fstat(self._appending).st_nlink == 0:
                self._end_segment()  # someone deleted it, so the next record needs a new one
        os.fdatasync(self._progress_file)

    def delete_delivered(self) -> None:
        """Delete the closed segments that hold nothing pending."""
        ends = [*self._starts[1:], self.progress.next_index]
        closed = self._starts[:-1] if self._appending >= 0 else self._starts[:]
        for start, end in zip(closed, ends, strict=False):
            if not self.progress.any_pending(start, end):
                # Save first. If the progress file still listed these records, a restart would count them as dropped.
                with contextlib.suppress(OSError):
                    self.save()
                self._delete(start)
        if not self.progress.pending:
            self._read_ahead = {}

    def close(self) -> None:
        self._end_segment()
        self._release_folder()

    def _claim_folder(self) -> None:
        with contextlib.suppress(FileExistsError):  # if it is a file, opening the lock gives a clearer error
            os.makedirs(self._root, 0o700, exist_ok=True)
        lock = os.open(os.path.join(self._root, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SpoolInUse(f"another agent is using the spool {self._root}: stop it, or set --spool") from None
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._progress_file = os.open(os.path.join(self._folder, "progress"), os.O_RDWR | os.O_CREAT, 0o600)
        except BaseException:
            os.close(lock)
            raise
        self._lock = lock
        self._saved = b""

    def _release_folder(self) -> None:
        descriptors = (self._progress_file, self._lock)
        self._progress_file = self._lock = -1
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _find_segments(self) -> None:
        with os.scandir(self._folder) as files:
            segments = (file for file in files if _SEGMENT_NAME.fullmatch(file.name) and file.is_file())
            self._sizes = {int(file.name[:16]): file.stat().st_size for file in segments}
        self._starts = sorted(self._sizes)
        self._size = sum(self._sizes.values())

    def _recover(self) -> SpoolProgress:
        """Take the saved progress, and add the records that were written after it."""
        saved = None
        with contextlib.suppress(OSError):
            saved = SpoolProgress.unpack(os.pread(self._progress_file, PROGRESS_BYTES, 0))
        if saved is None and self._starts:
            log.warning("the spool's progress file is damaged, so all of %s will be sent again", self._folder)
        progress = saved or SpoolProgress()
        first_unknown = max(0, bisect.bisect(self._starts, progress.next_index) - 1)
        for start in self._starts[first_unknown:]:
            for entry, dropped in unpack_records(self._read(start)):
                if entry.index >= progress.next_index:
                    progress.add(entry.index)
                    progress.dropped = max(progress.dropped, dropped)
        progress.next_index = max([progress.next_index, *self._starts[-1:]])
        # Samples that the previous agent held only in memory were lost when it stopped.
        progress.dropped += progress.held_in_memory
        progress.held_in_memory = 0
        return progress

    def _path(self, start: int) -> str:
        return os.path.join(self._folder, f"{start:016d}.spool")

    def _read(self, start: int) -> bytes:
        try:
            with open(self._path(start), "rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, _LARGE_SEGMENT_BYTES + 2 * MAX_MESSAGE_BYTES))
        except OSError as error:
            if error.errno in _CONTENT_IS_LOST:
                return b""
            raise

    def _read_segment_of(self, index: int, busy: set[int]) -> None:
        after = bisect.bisect(self._starts, index)
        end = self._starts[after] if after < len(self._starts) else self.progress.next_index
        data = self._read(self._starts[after - 1]) if after else b""
        self._read_ahead = {entry.index: entry for entry, _ in unpack_records(data) if index <= entry.index < end}
        if lost := self._drop(index, end, busy | self._read_ahead.keys()):
            log.warning("dropped %d samples that are damaged or missing in the spool %s", lost, self._root)

    def _drop(self, low: int, high: int, spared: set[int]) -> int:
        """Count what is pending in a range as dropped. An entry in flight is spared, since it may yet arrive."""
        lost = 0
        for bound in [*sorted(index for index in spared if low <= index < high), high]:
            if low < bound:
                lost += self.progress.remove(low, bound)
            low = bound + 1
        self.progress.dropped += lost
        return lost

    def _start_segment(self, index: int) -> None:
        self._end_segment()
        if self._lock < 0 or 0 in (os.fstat(self._lock).st_nlink, os.fstat(self._progress_file).st_nlink):
            self._release_folder()
            self._claim_folder()  # it was deleted under the running agent
        if self._starts and self._starts[-1] == index:
            self._delete(index)  # its first write was torn
        self.delete_delivered()
        self._appending = os.open(self._path(index), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        self._starts.append(index)
        self._sizes[index] = 0

    def _end_segment(self) -> None:
        descriptor, self._appending = self._appending, -1
        if descriptor >= 0:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _delete(self, start: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(start))
        self._starts.remove(start)
        self._size -= self._sizes.pop(start)
