"""Which keys this replica publishes. A consumer group decides it, and reads nothing."""

from collections.abc import Mapping

from nodetide_runtime.transport import GroupReader, Partition, Transport
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.topics import SAMPLES

_LEAVE_WITHIN_S = 2.0


class Ownership:
    """This replica's share of the samples topic's partitions, and so of all keys."""

    def __init__(self, transport: Transport, group: str) -> None:
        self._transport, self._group = transport, group
        self._member: GroupReader | None = None
        self._member_generation = 0
        self.partition_count = 0
        self.partitions: frozenset[int] = frozenset()
        self.generation = 0
        """Rises whenever the share may have changed. It is 0 until the group has been joined."""

    def owns(self, key: str) -> bool:
        return bool(self.partitions) and self._transport.partition_of(key, self.partition_count) in self.partitions

    @property
    def owns_fleet(self) -> bool:
        """Whether this is the one replica that speaks for the cluster as a whole."""
        return 0 in self.partitions

    @property
    def owns_all(self) -> bool:
        return 0 < self.partition_count == len(self.partitions)

    def join(self, partition_count: int) -> None:
        """Join the group, once the topic exists. Call it again if the topic grows."""
        if partition_count != self.partition_count and self.generation:
            self.generation += 1
        self.partition_count = partition_count
        if self._member is None:
            self._member = self._transport.group_reader(self._group, [SAMPLES], on_error=ignore_error)
            self._member.set_paused(True)

    def poll(self) -> None:
        if (member := self._member) is None:
            return
        member.read(0, 100)
        if member.generation != self._member_generation:
            self._member_generation = member.generation
            self.partitions = frozenset(number for _, number in member.assigned)
            self.generation += 1

    def show_progress(self, offsets: Mapping[Partition, int]) -> None:
        """Commit how far the owned partitions have been read, so that others can see the lag. Nothing resumes there."""
        if self._member is not None:
            self._member.mark_done(offsets)
            self._member.commit()

    def close(self) -> None:
        if self._member is not None:
            self._member.close(_LEAVE_WITHIN_S)
        self.partitions = frozenset()
