"""Notices when a sink's topics appear, or are deleted and made anew. A consumer does not: it keeps its old offsets."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Self

from nodetide_runtime.transport import ErrorLog, Partition, Transport, TransportError
from nodetide_schemas.topics import Topic

_PATIENCE_S = 1.5
_CHECK_EVERY_S = 0.9  # so that nearly every batch is checked, and one that was held by a frozen sink always is
_RETRY_AFTER_S = 5.0
_LOOK_AGAIN_S = 0.25


class TopicsChanged(Exception):
    """What has been read since the last check may be from another topic than was thought."""


class Start(NamedTuple):
    topics: Sequence[Topic]
    """Those that exist and may be read."""
    topic_ids: dict[str, str]
    committed: dict[Partition, int]
    inherited: dict[Partition, int]
    """Those of the committed offsets that came from a sink which kept no positions in its store."""


class TopicWatch:
    def __init__(self, transport: Transport, group: str, topics: Sequence[Topic]) -> None:
        self._topics = {topic.name(transport.cluster): topic for topic in topics}
        self._log_error = ErrorLog()
        self._reader = transport.reader(group, patience=_PATIENCE_S, on_error=self._log_error)
        self._ids: dict[str, str] = {}
        self._next_check = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def look(self, *, with_offsets: bool) -> Start | None:
        """Return the topics as they are now, or None after a short wait if there is none to read yet."""
        reader = self._reader
        try:
            self._ids = self._read_ids()
            topics = [self._topics[name] for name in self._ids]
            partitions = [each for topic in topics for each in reader.partitions(topic)] if with_offsets else []
            if topics:
                return Start(topics, self._ids, reader.committed(partitions), reader.committed_by_others(partitions))
        except TransportError as error:
            # The request only says that it timed out. Reading reports the reason.
            reader.read(0)
            self._log_error(error)
        reader.read(_LOOK_AGAIN_S)
        return None

    def check(self) -> bool:
        """Raise TopicsChanged if they have, and return whether it asked. Call it between reading and storing."""
        if time.monotonic() < self._next_check:
            return False
        try:
            self._reader.read(0)
            ids = self._read_ids()
        except TransportError:
            self._next_check = time.monotonic() + _RETRY_AFTER_S
            return False
        self._next_check = time.monotonic() + _CHECK_EVERY_S
        if changed := sorted(name for name in ids if ids[name] != self._ids.get(name)):
            raise TopicsChanged(f"there is a new topic {', '.join(changed)}")
        return True

    def _read_ids(self) -> dict[str, str]:
        ids = self._reader.topic_ids(self._topics.values())
        if lacking := self._topics.keys() - ids.keys():
            try:
                self._reader.partitions(self._topics[min(lacking)])
            except TransportError as error:  # which says why
                self._log_error(TransportError(f"cannot read {', '.join(sorted(lacking))}: {error}", error.cause))
        return ids
