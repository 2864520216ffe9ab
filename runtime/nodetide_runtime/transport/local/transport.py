"""The local log as a transport."""

from collections.abc import Sequence
from contextlib import closing

from nodetide_runtime.transport.base import TopicStatus, Transport
from nodetide_runtime.transport.errors import ErrorLog, OnError
from nodetide_runtime.transport.local.log_file import LogFile
from nodetide_runtime.transport.local.producer import LocalProducer
from nodetide_runtime.transport.local.readers import LocalGroupReader, LocalReader
from nodetide_runtime.transport.producing import Producer
from nodetide_runtime.transport.reading import GroupReader, Reader
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import ALL_TOPICS, Topic


class LocalTransport(Transport):
    """A file needs no tuning and no timeouts, so those options do nothing here."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.local_log.file or ""
        self._cap = int(settings.local_log.mib * 2**20)
        self.cluster = settings.cluster
        self.location = f"the local log {self._path}"
        self.addresses = [self._path]

    def create_topics(self, replicas: int | None = None, partitions: int | None = None) -> list[TopicStatus]:
        topics = {topic.name(self.cluster): topic for topic in ALL_TOPICS}
        with closing(LogFile(self._path)) as log:
            created = log.create_topics(topics)
        return [TopicStatus(name, name in created, partitions=1, replicas=1) for name in topics]

    def check(self) -> None:
        with closing(LogFile(self._path)) as log:
            log.read({}, 0)

    def partition_of(self, key: str, partition_count: int) -> int:
        return 0

    def reader(
        self, group: str, *, busy: bool = False, patience: float = 15.0, on_error: OnError | None = None
    ) -> Reader:
        return LocalReader(self.cluster, LogFile(self._path), group, patience, on_error or ErrorLog())

    def group_reader(
        self,
        group: str,
        topics: Sequence[Topic],
        *,
        since: int | None = 0,
        busy: bool = False,
        on_error: OnError | None = None,
    ) -> GroupReader:
        return LocalGroupReader(self.cluster, LogFile(self._path), group, topics, since, on_error or ErrorLog())

    def producer(
        self, *, give_up_after: float = 300.0, unbatched: bool = False, on_error: OnError | None = None
    ) -> Producer:
        return LocalProducer(self.cluster, LogFile(self._path), self._cap, on_error or ErrorLog())

    def agent_producer(self, addresses: Sequence[str], on_error: OnError) -> Producer:
        return self.producer(on_error=on_error)
