"""What every transport offers. tests/transport/ holds the contract that each meets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from nodetide_runtime.transport.errors import OnError
from nodetide_runtime.transport.producing import Producer
from nodetide_runtime.transport.reading import GroupReader, Reader
from nodetide_schemas.topics import Topic


class TopicStatus(NamedTuple):
    name: str
    created: bool
    partitions: int
    """0 for an optional topic that this user may neither see nor create."""
    replicas: int
    problems: Sequence[str] = ()
    """How it differs from what nodetide needs."""
    advice: Sequence[str] = ()
    """How it could be safer."""


class Transport(ABC):
    """Makes the readers and producers of one cluster's topics. Where `on_error` is not given, failures are logged."""

    cluster: str
    location: str
    """Where messages go, in words."""
    addresses: Sequence[str]
    """The addresses by which it can be reached. Any one is enough."""

    @abstractmethod
    def create_topics(self, replicas: int | None = None, partitions: int | None = None) -> list[TopicStatus]:
        """Create the topics that are missing, and change none that exists."""

    @abstractmethod
    def check(self) -> None:
        """Raise an error that names the cause, unless it can be reached now."""

    @abstractmethod
    def partition_of(self, key: str, partition_count: int) -> int:
        """Return the partition that messages with this key go to."""

    @abstractmethod
    def reader(
        self, group: str, *, busy: bool = False, patience: float = 15.0, on_error: OnError | None = None
    ) -> Reader:
        """Return a reader that never joins `group`, though it can look up that group's offsets.

        A `busy` reader lets messages gather for a moment, which is cheaper for a stream of samples. `patience` is how
        many seconds a request may take.
        """

    @abstractmethod
    def group_reader(
        self,
        group: str,
        topics: Sequence[Topic],
        *,
        since: int | None = 0,
        busy: bool = False,
        on_error: OnError | None = None,
    ) -> GroupReader:
        """Join a group. Where it has no offset yet, it starts at the time `since`, or with None at the end."""

    @abstractmethod
    def producer(
        self, *, give_up_after: float = 300.0, unbatched: bool = False, on_error: OnError | None = None
    ) -> Producer:
        """Return a producer that fails a message once it has gone unacknowledged for `give_up_after` seconds."""

    @abstractmethod
    def agent_producer(self, addresses: Sequence[str], on_error: OnError) -> Producer:
        """Return a producer that is small, tries only these addresses, and leaves reconnecting to its owner."""
