"""Where a reader that keeps no offsets should begin in the scheduler topic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from nodetide_runtime.transport import Message, Partition, Reader

_FURTHEST_BACK = 4096
_LONGEST_STEP = 32


class _PartHeader(msgspec.Struct):
    poller: str
    snapshot: int
    part: int
    parts: int


def last_whole_snapshot(reader: Reader, partition: Partition, span: range) -> int:
    """Return the offset at which the last whole snapshot in a span begins, reading backwards in growing steps."""
    parts_seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    start, step = span.stop, 2
    while start > span.start and span.stop - start < _FURTHEST_BACK:
        start, stop, step = max(span.start, start - step), start, min(2 * step, _LONGEST_STEP)
        for offset, header in reversed(list(_headers(reader.read_spans({partition: range(start, stop)})))):
            seen = parts_seen[header.poller, header.snapshot]
            seen.add(header.part)
            if len(seen) >= header.parts:
                return offset
    return start


def _headers(messages: Iterable[Message]) -> Iterator[tuple[int, _PartHeader]]:
    for message in messages:
        try:
            yield message.offset, msgspec.json.decode(message.value or b"", type=_PartHeader)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue  # the feed rejects it when it gets there
