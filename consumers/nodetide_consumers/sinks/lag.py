"""How long the oldest message that a sink has yet to store has been in Kafka."""

from collections.abc import Iterable, Sequence

from nodetide_consumers.streams.clock import BrokerClock
from nodetide_runtime.transport import GroupReader, Message, Partition


class Lag:
    def __init__(self, reader: GroupReader) -> None:
        self._reader = reader
        self._clock = BrokerClock()
        self._next_offsets: dict[Partition, int] = {}
        self._unread_since: dict[Partition, int] = {}
        """No unread message of the partition was appended before this."""

    def note_read(self, messages: Sequence[Message]) -> None:
        for partition, last in {(each.topic, each.partition): each for each in messages}.items():
            self._next_offsets[partition], self._unread_since[partition] = last.offset + 1, last.appended
            if not self._has_unread(partition):
                self._clock.observe(last.appended)

    def seconds(self, held_since: Iterable[int]) -> float:
        """`held_since` has the append times of what has been read and not stored."""
        now, waiting = self._clock.now(), list(held_since)
        self._next_offsets = {key: at for key, at in self._next_offsets.items() if key in self._reader.assigned}
        for partition in self._next_offsets:
            if self._has_unread(partition):
                waiting.append(self._unread_since[partition])
            else:  # the next message of a quiet partition is far newer than its last
                self._unread_since[partition] = now
        return max(0, now - min(waiting, default=now)) / 1000

    def _has_unread(self, partition: Partition) -> bool:
        return (self._reader.known_end(partition) or 0) > self._next_offsets[partition]
