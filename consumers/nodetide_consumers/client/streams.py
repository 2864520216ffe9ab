"""Iterates over a cluster's topics as typed records."""

import contextlib
import logging
from collections.abc import Iterator
from typing import TypeVar

from nodetide_consumers.client.api import Moment, to_ms
from nodetide_consumers.client.topic_reader import read_topic
from nodetide_consumers.model.timing import corrected_stamp
from nodetide_consumers.store.placement import NodeClocks
from nodetide_runtime.transport import Message, transport_for
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot, SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.snapshot_parts import SnapshotAssembler
from nodetide_schemas.state import StateMessage
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, SCHEDULER, STATE, Topic

log = logging.getLogger(__name__)

RecordT = TypeVar("RecordT")


class TopicStreams:
    """Each method yields what was appended from `since` on, and waits for more unless `follow` is false.

    With no `since` it starts from now, or from the start if it does not follow. Readers that name the same `group`
    share the work, and resume where the group stopped.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def samples(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[Sample]:
        return self._records(SAMPLES, Sample, since, group, follow)

    def timed_samples(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[tuple[int, Sample]]:
        """Yield each sample with when it was taken, in Unix milliseconds, which is right even if its `ts` is not."""
        decoder, clocks = MessageDecoder(Sample, self._settings.cluster), NodeClocks()
        for message in self._messages(SAMPLES, since, group, follow):
            with _skipping_unreadable(message):
                sample = decoder.decode(message.value)
                yield clocks.place(sample, corrected_stamp(sample, message.appended, now_ms())), sample

    def snapshots(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[Snapshot]:
        """Yield each of the scheduler's snapshots once all of its parts have come."""
        return filter(None, map(SnapshotAssembler().add, self._records(SCHEDULER, SnapshotPart, since, group, follow)))

    def finished_jobs(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[FinishedRun]:
        return self._records(JOBS, FinishedRun, since, group, follow)

    def findings(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[Finding]:
        return self._records(FINDINGS, Finding, since, group, follow)

    def state(
        self, *, since: Moment | None = None, group: str | None = None, follow: bool = True
    ) -> Iterator[tuple[str, StateMessage | None]]:
        """Yield each key, such as `node/cn17`, with its state, or with None once it is gone."""
        decoder = MessageDecoder(StateMessage)
        for message in self._messages(STATE, since, group, follow):
            with _skipping_unreadable(message):
                key = (message.key or b"").decode(errors="replace")
                yield key, None if message.value is None else decoder.decode(message.value)

    def _records(
        self, topic: Topic, record: type[RecordT], since: Moment | None, group: str | None, follow: bool
    ) -> Iterator[RecordT]:
        decoder = MessageDecoder(record, self._settings.cluster)
        for message in self._messages(topic, since, group, follow):
            with _skipping_unreadable(message):
                yield decoder.decode(message.value)

    def _messages(self, topic: Topic, since: Moment | None, group: str | None, follow: bool) -> Iterator[Message]:
        start = 0 if since is None and not follow else to_ms(since)
        return read_topic(transport_for(self._settings, "client"), topic, since=start, group=group, follow=follow)


@contextlib.contextmanager
def _skipping_unreadable(message: Message) -> Iterator[None]:
    try:
        yield
    except UnreadableMessage as error:
        log.warning("skipped %s[%s] offset %s: %s", message.topic, message.partition, message.offset, error)
