"""What a sink does with the messages that it cannot read or store."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nodetide_consumers.sinks.counts import Counts
from nodetide_consumers.streams.rejects import Rejecter
from nodetide_runtime.transport import Message, Partition
from nodetide_schemas.errors import NodetideError

Unusable = tuple[Message, str]
"""A message, and why it cannot be used."""

_WINDOW = 1000
_FLUSH_S = 1.0
_MAX_UNSENT_BYTES = 32 * 2**20


class TooManyRejected(NodetideError):
    def __init__(self, text: str, first_offsets: Mapping[Partition, int]) -> None:
        super().__init__(text)
        self.first_offsets = first_offsets
        """Where those messages began."""


class _Tally(NamedTuple):
    messages: int
    rejected: int
    first_offsets: Mapping[Partition, int]


class Rejections:
    """Sets messages aside, unless they are so many that the fault must be the sink's own."""

    def __init__(self, rejecter: Rejecter, counts: Counts, max_share: float) -> None:
        self._rejecter, self._counts, self._max_share = rejecter, counts, max_share
        self._recent: deque[_Tally] = deque()
        self._messages = self._rejected = 0
        self.unsafe: dict[Partition, int] = {}
        """Each partition's first rejected message that the rejected topic does not have yet."""

    def set_aside(self, rejections: Sequence[Unusable], messages: int) -> None:
        """Deal with the rejected ones among so many messages, which is 0 if those have been counted already."""
        first_offsets = _lowest({(message.topic, message.partition): message.offset} for message, _ in rejections)
        if messages or rejections:
            self._tally(_Tally(messages, len(rejections), first_offsets))
        if rejections and self._rejected > self._max_share * max(self._messages, _WINDOW):
            raise self._too_many(rejections)
        for message, reason in rejections:
            self._rejecter.reject(message, reason)
        self._counts.add("rejected_messages", len(rejections))
        is_safe = self._rejecter.flush(_FLUSH_S if rejections else 0)
        self.unsafe = {} if is_safe else _lowest([self.unsafe, first_offsets])

    def has_room(self) -> bool:
        """Return whether more can be kept in memory, while the rejected topic takes nothing."""
        return self._rejecter.unsent_bytes < _MAX_UNSENT_BYTES or self._rejecter.flush(_FLUSH_S)

    def _tally(self, batch: _Tally) -> None:
        self._recent.append(batch)
        self._messages += batch.messages
        self._rejected += batch.rejected
        while self._messages - self._recent[0].messages >= _WINDOW:
            oldest = self._recent.popleft()
            self._messages -= oldest.messages
            self._rejected -= oldest.rejected

    def _too_many(self, rejections: Sequence[Unusable]) -> TooManyRejected:
        (((topic, reason), _),) = Counter((message.topic, reason) for message, reason in rejections).most_common(1)
        return TooManyRejected(
            f"{self._rejected:,} of the last {self._messages:,} messages cannot be stored, so the sink has stopped"
            f" and left them in their topics. The commonest cause, in {topic}: {reason}."
            " To set them all aside and go on, set sink.max_rejected_share = 1",
            _lowest(tally.first_offsets for tally in self._recent),
        )


def _lowest(offsets: Iterable[Mapping[Partition, int]]) -> dict[Partition, int]:
    lowest: dict[Partition, int] = {}
    for each in offsets:
        for partition, offset in each.items():
            lowest[partition] = min(offset, lowest.get(partition, offset))
    return lowest
