"""Puts the messages of many partitions into the order in which the broker appended them."""

from collections import defaultdict, deque
from operator import itemgetter

from nodetide_runtime.transport import Message, Partition, Reader

_HOLD_BYTES = 48 * 2**20
# Pausing throws away what has been fetched, so each partition may hold at least two fetches.
_LEAST_BYTES_EACH = 2 * 2**20
_RELEASE_ABOUT = 3000
_FAR_FUTURE_MS = 60_000


class TimeMerge:
    """Holds each message until no partition can bring an earlier one. A partition that runs ahead is paused."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._held: dict[Partition, deque[tuple[int, Message]]] = defaultdict(deque)
        self._held_bytes: dict[Partition, int] = defaultdict(int)
        self._paused: set[Partition] = set()

    def add(self, message: Message, now: int) -> None:
        partition = message.topic, message.partition
        held, stamp = self._held[partition], message.appended
        if stamp > now + _FAR_FUTURE_MS:
            # The broker's clock has stepped back since. Waiting for this stamp would block the partition for as long.
            stamp = held[-1][0] if held else 0
        held.append((stamp, message))
        self._held_bytes[partition] += len(message.value or b"")

    def holds_before(self, partition: Partition, offset: int) -> bool:
        held = self._held.get(partition)
        return bool(held and held[0][1].offset < offset)

    def release(self, until: int) -> list[Message]:
        """Return, in order, the earliest of the messages stamped up to `until`."""
        # A decoded message is several times its own size, so a replay is let out a little at a time.
        waiting = [held for held in self._held.values() if held]
        share = _RELEASE_ABOUT // max(1, len(waiting))
        until = min([until, *(held[share][0] for held in waiting if len(held) > share)])
        released = []
        for partition, held in self._held.items():
            while held and held[0][0] <= until:
                released.append(held.popleft())
                self._held_bytes[partition] -= len(released[-1][1].value or b"")
            self._throttle(partition)
        released.sort(key=itemgetter(0))
        return [message for _, message in released]

    def _throttle(self, partition: Partition) -> None:
        allowed = max(_HOLD_BYTES // len(self._held), _LEAST_BYTES_EACH)
        if partition not in self._paused and self._held_bytes[partition] > allowed:
            self._paused.add(partition)
            self._reader.set_paused(partition, True)
        elif partition in self._paused and self._held_bytes[partition] < allowed / 2:
            self._paused.remove(partition)
            self._reader.set_paused(partition, False)
