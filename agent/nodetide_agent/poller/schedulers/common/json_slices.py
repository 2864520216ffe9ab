"""Reading a JSON document whose one long list may be gigabytes, a slice of that list at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Small enough to stay in the processor's cache between being received and being decoded.
SLICE_BYTES = 256 << 10
_BETWEEN_RECORDS = re.compile(rb"\}\s*(,)\s*\{\s*\Z")


class SlicedList:
    """`opening` ends with the list's bracket, and its first group is the text with which each record's keys begin.

    Slices end where that text follows `},{`. A place inside a record may look the same, but a slice that ends there is
    not valid JSON.
    """

    def __init__(self, opening: re.Pattern[bytes], *, count_lines: bool = False) -> None:
        self._opening = opening
        self._count_lines = count_lines
        self.head = b""
        """All that comes before the list."""
        self.lines_cut = 0
        """The line breaks in the slices so far, with `count_lines`."""
        self.rest = b""
        """Once the slices have ended, the document without them."""

    def slices(self, chunks: Iterable[bytes], decode: Callable[[bytes], T]) -> Iterator[T]:
        """Decode each slice as a list of its own. `decode` raises ValueError if it is not valid JSON."""
        first_key = b""
        waiting: list[bytes] = []
        size, enough = 0, SLICE_BYTES
        for chunk in chunks:
            waiting.append(chunk)
            size += len(chunk)
            if size < enough:
                continue
            data = b"".join(waiting)
            if not first_key and (opening := self._opening.search(data)):
                self.head, first_key = data[: opening.end() - 1], opening[1]
                data = data[opening.end() - 1 :]
            # From here on, `data` starts with the bracket that opens the list.
            if first_key and (comma := _last_boundary(data, first_key)):
                try:
                    decoded = decode(b"".join((memoryview(data)[:comma], b"]")))
                except (ValueError, RecursionError):
                    pass  # that was inside a record, or the document is damaged and its rest will show it
                else:
                    yield decoded
                    self.lines_cut += self._count_lines and data.count(b"\n", 0, comma)
                    data = b"[" + data[comma + 1 :]
            waiting, size = [data], len(data)
            enough = max(SLICE_BYTES, 2 * size)
        self.rest = b"".join((self.head, *waiting))

    @property
    def lines_above_slice(self) -> int:
        return self.head.count(b"\n") + self.lines_cut


def _last_boundary(data: bytes, first_key: bytes) -> int | None:
    key = len(data)
    while (key := data.rfind(first_key, 0, key)) > 0:
        if match := _BETWEEN_RECORDS.search(data, max(key - 64, 0), key):
            return match.start(1)
    return None
