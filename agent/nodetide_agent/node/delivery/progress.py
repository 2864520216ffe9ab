"""Which records on disk Kafka has not acknowledged, and how many records have been dropped."""

import bisect
import struct
import zlib
from collections.abc import Iterator

_HEAD = struct.Struct("<4sQQQH")  # magic with version, next index, dropped, held in memory, number of ranges
_MAGIC = b"\xffNP1"
_COPY_BYTES = 2048
_MAX_RANGES = 120
PROGRESS_BYTES = 2 * _COPY_BYTES


class SpoolProgress:
    """The pending record numbers, as ranges. Numbers have no gaps, so each one that cannot be found is one drop."""

    def __init__(self) -> None:
        self.next_index = 0
        self.dropped = 0
        self.held_in_memory = 0
        self.pending = 0
        self._ranges: list[tuple[int, int]] = []

    def __iter__(self) -> Iterator[int]:
        """Yield the pending indexes, oldest first."""
        for start, end in self._ranges:
            yield from range(start, end)

    def add(self, index: int) -> None:
        """Mark as pending an index that is above all others."""
        start = self._ranges.pop()[0] if self._ranges and self._ranges[-1][1] == index else index
        self._ranges.append((start, index + 1))
        self.next_index = index + 1
        self.pending += 1

    def remove(self, low: int, high: int) -> int:
        """Forget the indexes from `low` up to but not including `high`, and return how many were pending."""
        first, last = self._overlap(low, high)
        touched = self._ranges[first:last]
        if not touched:
            return 0
        remains = ((touched[0][0], low), (high, touched[-1][1]))
        self._ranges[first:last] = [(start, end) for start, end in remains if start < end]
        removed = sum(min(end, high) - max(start, low) for start, end in touched)
        self.pending -= removed
        return removed

    def any_pending(self, low: int, high: int) -> bool:
        first, last = self._overlap(low, high)
        return first < last

    def _overlap(self, low: int, high: int) -> tuple[int, int]:
        """Return the slice of ranges that hold any of these indexes.

        This is a binary search, because a broker that keeps failing can leave thousands of ranges.
        """
        first = bisect.bisect(self._ranges, (low,))
        if first and self._ranges[first - 1][1] > low:
            first -= 1
        return first, bisect.bisect(self._ranges, (high,))

    def pack(self) -> bytes:
        """Return the progress file's content.

        Its size is fixed, so that it can be rewritten on a full disk. It holds two copies, in case one is damaged.
        """
        ranges = self._ranges
        if len(ranges) > _MAX_RANGES:
            # Merge the ranges that do not fit. At worst, a restart then sends some samples twice.
            ranges = [*ranges[: _MAX_RANGES - 1], (ranges[_MAX_RANGES - 1][0], ranges[-1][1])]
        body = _HEAD.pack(_MAGIC, self.next_index, self.dropped, self.held_in_memory, len(ranges))
        for bounds in ranges:
            body += struct.pack("<QQ", *bounds)
        return 2 * (body + zlib.crc32(body).to_bytes(4, "little")).ljust(_COPY_BYTES, b"\0")

    @classmethod
    def unpack(cls, data: bytes) -> "SpoolProgress | None":
        """Return the first whole copy, if there is one."""
        for copy in (data[:_COPY_BYTES], data[_COPY_BYTES:]):
            magic, next_index, dropped, held, count = _HEAD.unpack_from(copy.ljust(_HEAD.size))
            end = _HEAD.size + 16 * count
            if magic == _MAGIC and copy[end : end + 4] == zlib.crc32(copy[:end]).to_bytes(4, "little"):
                progress = cls()
                progress.next_index, progress.dropped, progress.held_in_memory = next_index, dropped, held
                progress._ranges = list(struct.iter_unpack("<QQ", copy[_HEAD.size : end]))
                progress.pending = sum(high - low for low, high in progress._ranges)
                return progress
        return None
