"""The two kinds of reader on the local log."""

import fcntl
import hashlib
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing

from nodetide_runtime.transport.errors import Cause, OnError, TransportError
from nodetide_runtime.transport.local.log_file import LogFile
from nodetide_runtime.transport.reading import GroupReader, Message, Partition, Reader
from nodetide_schemas.topics import Topic

# SQLite cannot wake a reader, so a reader looks this often.
_LOOK_EVERY_S = 0.1


class LocalReader(Reader):
    def __init__(self, cluster: str, log: LogFile, group: str, patience: float, on_error: OnError) -> None:
        super().__init__(patience)
        self._cluster, self._log, self._group, self._on_error = cluster, log, group, on_error
        self._paused: set[Partition] = set()

    def partitions(self, topic: Topic) -> list[Partition]:
        partition = topic.name(self._cluster), 0
        self.span(partition)  # which raises if there is no such topic
        return [partition]

    def topic_ids(self, topics: Iterable[Topic]) -> dict[str, str]:
        # An open connection would go on reading a file that has been deleted.
        with closing(LogFile(str(self._log.path))) as log:
            ids = log.topic_ids()
        return {name: ids[name] for topic in topics if (name := topic.name(self._cluster)) in ids}

    def span(self, partition: Partition) -> range:
        return self._log.span(partition[0])

    def offset_at(self, partition: Partition, moment: int) -> int | None:
        return self._log.offset_at(partition[0], moment)

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        offsets = self._log.committed(self._group)
        return {partition: offsets[partition[0]] for partition in partitions if partition[0] in offsets}

    def read(self, timeout: float, most: int = 250) -> list[Message]:
        deadline = time.monotonic() + timeout
        while not (messages := self._read_now(most)) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _LOOK_EVERY_S))
        return messages

    def set_paused(self, partition: Partition, paused: bool) -> None:
        (self._paused.add if paused else self._paused.discard)(partition)

    def close(self) -> None:
        self._log.close()

    def _read_now(self, most: int) -> list[Message]:
        starts = {key[0]: position.next_offset for key, position in self.positions.items() if key not in self._paused}
        try:
            found, ends = self._log.read(starts, most) if self.positions else ({}, {})
        except TransportError as error:
            self._on_error(error)
            return []
        for (topic, _), position in self.positions.items():
            position.end = ends.get(topic, 0)
            if messages := found.get(topic):
                position.next_offset, position.appended = messages[-1].offset + 1, messages[-1].appended
            elif topic in starts:
                position.reach_end(position.end)
        return [message for messages in found.values() for message in messages]


class LocalGroupReader(GroupReader):
    """The member that holds the group's lock reads every topic. The kernel frees the lock however that member ends."""

    def __init__(
        self, cluster: str, log: LogFile, group: str, topics: Sequence[Topic], since: int | None, on_error: OnError
    ) -> None:
        super().__init__()
        self._log, self._group, self._topics, self._since, self._on_error = log, group, topics, since, on_error
        self._reader = LocalReader(cluster, log, group, 0, on_error)
        self._lock: int | None = None
        self._paused = False

    def known_end(self, partition: Partition) -> int | None:
        return self._reader.positions[partition].end

    def set_paused(self, paused: bool) -> None:
        self._paused = paused

    def close(self, patience: float = 30.0) -> None:
        self.commit()
        self._lose(self.assigned)
        self._reader.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _fetch(self, timeout: float, most: int) -> list[Message]:
        if not self.assigned:
            try:
                self._try_to_join()
            except TransportError as error:
                self._on_error(error)
        if self._paused:
            time.sleep(timeout)
            return []
        messages = self._reader.read(timeout, most)
        self._unfinished = {key for key, at in self._reader.positions.items() if at.next_offset < at.first_end}
        return messages

    def _try_to_join(self) -> None:
        if not self._take_lock():
            self.generation = self.generation or 1  # it is a spare, until the active member ends
            return
        reader = self._reader
        partitions = [partition for topic in self._topics for partition in reader.partitions(topic)]
        committed = reader.committed(partitions)
        spans = {key: reader.span_since(key, 0 if key in committed else self._since) for key in partitions}
        if self.own_start is None:
            starts = {key: committed.get(key, span.start) for key, span in spans.items()}
            self._gain(partitions, starts)
        else:
            starts = self._gain_at_own_starts(partitions, committed)
        reader.start({key: range(starts[key], span.stop) for key, span in spans.items()})
        self.mark_done(starts)
        self.commit()

    def _take_lock(self) -> bool:
        folder = self._log.path.with_name(f"{self._log.path.name}-groups")
        try:
            if self._lock is None:
                folder.mkdir(0o700, exist_ok=True)
                name = hashlib.sha256(self._group.encode()).hexdigest()[:32]  # a group's name may be any text
                self._lock = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise TransportError(f"cannot use {folder}: {error.strerror}", Cause.DISCONNECTED) from None
        return True

    def _commit(self, offsets: Mapping[Partition, int], wait: bool) -> None:
        try:
            self._log.commit(self._group, {topic: offset for (topic, _), offset in offsets.items()})
        except TransportError as error:
            self._commit_due = True
            self._on_error(error)

    def _seek(self, partition: Partition, offset: int) -> None:
        self._reader.positions[partition].next_offset = offset
