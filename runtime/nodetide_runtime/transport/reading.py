"""Reading messages, alone or as a member of a group."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from msgspec import Struct

from nodetide_runtime.transport.errors import Cause, TransportError
from nodetide_schemas.topics import Topic

Partition = tuple[str, int]
"""A topic's name and a partition's number."""

_SPAN_POLL_S = 0.02


class Message(Struct, gc=False):
    topic: str
    partition: int
    offset: int
    appended: int
    """When the broker appended it, in Unix milliseconds."""
    key: bytes | None
    value: bytes | None
    """None in a tombstone, which says that the key is gone."""
    headers: Mapping[str, bytes] | None = None


@dataclass(slots=True)
class Position:
    """A reader's place in one partition."""

    next_offset: int
    first_end: int
    """The partition's end when reading began."""
    end: int
    appended: int = 0
    """When the last message that was read had been appended."""

    @property
    def behind(self) -> int:
        return max(0, self.end - self.next_offset)

    def reach_end(self, end: int) -> None:
        """Note that there is nothing more to read. Compaction may have removed the messages just before the end."""
        self.next_offset = self.end = end
        self.first_end = min(self.first_end, end)


class GroupLag(NamedTuple):
    done: int
    """The sum of the committed offsets."""
    behind: int
    """Messages that are kept and not yet committed."""


class Reader(ABC):
    """Reads the partitions that it is told to, and keeps no offsets. A request that fails raises TransportError."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.positions: dict[Partition, Position] = {}
        """Replaced whole when partitions are added or dropped, so that other threads may look at it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def partitions(self, topic: Topic) -> list[Partition]: ...

    @abstractmethod
    def topic_ids(self, topics: Iterable[Topic]) -> dict[str, str]:
        """Return ids by name, of the topics that exist and may be read. A topic that is made anew has another id."""

    @abstractmethod
    def span(self, partition: Partition) -> range:
        """Return the offsets from the oldest message that is kept up to the next that will be appended."""

    @abstractmethod
    def offset_at(self, partition: Partition, moment: int) -> int | None:
        """Return the offset of the first message that was appended at `moment` or later, if there is one."""

    @abstractmethod
    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return where the reader's group would resume, in those partitions in which it has an offset."""

    def committed_by_others(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return those of the group's offsets that 0.1.0 or an administrator's tool committed."""
        return {}

    @abstractmethod
    def read(self, timeout: float, most: int = 250) -> list[Message]:
        """Return the next messages, each partition's in order. While there is no connection it returns none."""

    @abstractmethod
    def set_paused(self, partition: Partition, paused: bool) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def start(self, spans: Mapping[Partition, range]) -> None:
        """Read these partitions too, each from the start of its span. The span's end is the `first_end`."""
        self.positions = self.positions | {
            key: Position(span.start, span.stop, span.stop) for key, span in spans.items()
        }

    def stop(self) -> None:
        """Drop every partition."""
        self.positions = {}

    def span_since(self, partition: Partition, moment: int | None) -> range:
        """Return the offsets of what has been appended since a moment. With None, that is nothing yet."""
        span = self.span(partition)
        if moment == 0:
            return span
        start = None if moment is None else self.offset_at(partition, moment)
        return range(span.stop if start is None else start, span.stop)

    def read_spans(self, spans: Mapping[Partition, range]) -> Iterator[Message]:
        """Yield the messages in these spans, and then stop. The reader must have no other partitions."""
        self.start({partition: span for partition, span in spans.items() if span})
        deadline = time.monotonic() + self._patience
        while any(position.next_offset < position.first_end for position in self.positions.values()):
            if messages := self.read(_SPAN_POLL_S):
                yield from (each for each in messages if each.offset < spans[each.topic, each.partition].stop)
                deadline = time.monotonic() + self._patience
            elif time.monotonic() > deadline:
                raise TransportError(f"no message came for {self._patience:g} s, though some are due", Cause.SLOW)
        self.stop()

    def group_lag(self, topics: Iterable[Topic]) -> GroupLag:
        spans = {partition: self.span(partition) for topic in topics for partition in self.partitions(topic)}
        done = self.committed(spans)
        behind = sum(max(0, span.stop - max(span.start, done.get(key, 0))) for key, span in spans.items())
        return GroupLag(sum(done.values()), behind)


class GroupReader(ABC):
    """One member of a group, which shares the partitions out and remembers how far each has been dealt with."""

    def __init__(self) -> None:
        self.assigned: frozenset[Partition] = frozenset()
        self.generation = 0
        """Rises whenever `assigned` may have changed. It is 0 until the group has been joined."""
        self.on_missing: Callable[[Partition, int], None] = lambda *_: None
        """Is told how many messages retention or compaction removed before they could be read."""
        self.own_start: Callable[[Partition], range | None] | None = None
        """For a member that keeps its own offsets. It gives those of a partition that it has read but must read again,
        or None if it has read none. Reading starts there, or at the group's offset if that is earlier."""
        self._expected: dict[Partition, int] = {}
        self._unfinished: set[Partition] = set()
        self._done: dict[Partition, int] = {}
        self._commit_due = False

    @property
    def caught_up(self) -> bool:
        """It has joined, and has returned all that its partitions held when it began to read them."""
        return self.generation > 0 and not self._unfinished

    def read(self, timeout: float, most: int) -> list[Message]:
        """Return up to `most` messages. It must be called often, even while paused, to stay in the group."""
        messages, expected = self._fetch(timeout, most), self._expected
        for message in messages:
            partition, offset = (message.topic, message.partition), message.offset
            if (missing := offset - expected.get(partition, offset)) > 0:
                self.on_missing(partition, missing)
            if missing >= 0:
                expected[partition] = offset + 1
        return messages

    def mark_done(self, offsets: Mapping[Partition, int]) -> None:
        """Note the offsets to resume from, for the next `commit`. A partition that has gone to another is ignored."""
        for partition, offset in offsets.items():
            if partition in self.assigned and self._done.get(partition) != offset:
                self._done[partition], self._commit_due = offset, True

    def commit(self, *, wait: bool = False) -> None:
        """Save what is marked as done. It never raises: after a failure, the next call tries again."""
        if self._commit_due and self._done:
            self._commit_due = False
            self._commit(self._done, wait)

    def read_again(self, message: Message) -> None:
        """Go back to a message, which must be the last that was read from its partition."""
        if (partition := (message.topic, message.partition)) in self.assigned:
            self._seek(partition, message.offset)

    @abstractmethod
    def known_end(self, partition: Partition) -> int | None:
        """Return an assigned partition's end as of the last read. It asks nobody."""

    @abstractmethod
    def set_paused(self, paused: bool) -> None:
        """Pause or resume every partition, those that are assigned later included."""

    @abstractmethod
    def close(self, patience: float = 30.0) -> None:
        """Commit and leave the group, but wait at most `patience` seconds for a broker that is away."""

    @abstractmethod
    def _fetch(self, timeout: float, most: int) -> list[Message]: ...

    @abstractmethod
    def _commit(self, offsets: Mapping[Partition, int], wait: bool) -> None:
        """Set `_commit_due` again if it fails."""

    @abstractmethod
    def _seek(self, partition: Partition, offset: int) -> None: ...

    def _gain(self, partitions: Collection[Partition], starts: Mapping[Partition, int]) -> None:
        self.assigned |= set(partitions)
        self._unfinished |= set(partitions)
        self._expected |= starts
        self.generation += 1

    def _gain_at_own_starts(
        self, partitions: Collection[Partition], committed: Mapping[Partition, int]
    ) -> dict[Partition, int]:
        """Take on partitions, and return where to start in each."""
        own = {key: span for key in partitions if self.own_start and (span := self.own_start(key)) is not None}
        starts = {key: min(committed.get(key, 0), own[key].start) if key in own else 0 for key in partitions}
        self._gain(partitions, {key: span.stop for key, span in own.items()})
        # The group's offsets are what shows the lag, so they must not stay ahead of the truth.
        self.mark_done({key: start for key, start in starts.items() if start < committed.get(key, 0)})
        return starts

    def _lose(self, partitions: Collection[Partition]) -> None:
        self.assigned -= set(partitions)
        self._unfinished -= set(partitions)
        for partition in partitions:
            self._expected.pop(partition, None)
            self._done.pop(partition, None)
        self.generation += 1
