"""Sends a fleet's messages as its agents and its poller would."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nodetide_agent.simulator.fleet import FleetMessage
from nodetide_runtime.transport import Cause, Transport, TransportError
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot, SnapshotPart, run_key
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import JOBS, SAMPLES, SCHEDULER, Topic, group_id

log = logging.getLogger("nodetide.simulate")

_BURST_BYTES = 512 * 1024
_GIVE_UP_AFTER_S = 10.0
_LOOK_FOR_TOPICS_S = 2.0
_RETRY_S = 1.0


class _Addressed(NamedTuple):
    topic: Topic
    key: str
    time_ms: int
    message: Sample | SnapshotPart | FinishedRun


class FleetPublisher:
    """Delivers in bursts, each at least once, so that no message waits long in the producer with a stale `age`."""

    def __init__(
        self, transport: Transport, unbatched: bool, stop: threading.Event, pace: Callable[[], None] | None
    ) -> None:
        self.delivered = 0
        self._transport, self._stop, self._pace = transport, stop, pace
        self._poller = f"simulator-{now_ms():x}"
        self._snapshots = 0
        self._burst: list[_Addressed] = []
        self._burst_bytes = 0
        self._last_complaint: Cause | None = None
        self._producer = transport.producer(give_up_after=_GIVE_UP_AFTER_S, unbatched=unbatched)

    def wait_for_topics(self) -> None:
        """Return once all the topics exist, or on being stopped."""
        with self._transport.reader(group_id(self._transport.cluster, "client"), patience=_LOOK_FOR_TOPICS_S) as reader:
            while not self._stop.is_set():
                try:
                    for topic in (SAMPLES, SCHEDULER, JOBS):
                        reader.partitions(topic)
                    return
                except TransportError as error:
                    self._complain(error)

    def send(self, time_ms: int, message: FleetMessage) -> None:
        for addressed in self._address(time_ms, message):
            self._burst.append(addressed)
            self._burst_bytes += self._produce(addressed)
            if self._burst_bytes >= _BURST_BYTES:
                self.flush()

    def flush(self) -> None:
        """Return once the burst is acknowledged, or on being stopped."""
        while self._burst:
            try:
                self._producer.wait(self._stop)
                self.delivered += len(self._burst)
                break
            except TransportError as error:
                if self._stop.is_set():
                    break
                self._complain(error)
            for addressed in self._burst:
                self._produce(addressed)
        if self._burst and self._pace and not self._stop.is_set():
            self._pace()
        self._burst, self._burst_bytes = [], 0

    def _address(self, time_ms: int, message: FleetMessage) -> Iterator[_Addressed]:
        if isinstance(message, Sample):
            yield _Addressed(SAMPLES, message.node, time_ms, message)
        elif isinstance(message, Snapshot):
            self._snapshots += 1
            for part in split_snapshot(message, self._transport.cluster, self._poller, self._snapshots - 1):
                if not self._stop.is_set():
                    yield _Addressed(SCHEDULER, self._poller, time_ms, part)
        else:
            yield _Addressed(JOBS, run_key(message.job), time_ms, message)

    def _produce(self, addressed: _Addressed) -> int:
        topic, key, time_ms, message = addressed
        if not isinstance(message, FinishedRun):
            message.age = max(now_ms() - time_ms, 0) / 1000
        value = encode(message)
        self._producer.send(topic, key, value)
        return len(value)

    def _complain(self, error: TransportError) -> None:
        """Say what is wrong, once for each kind of error in a row, and wait before the next try."""
        if error.cause is not self._last_complaint:
            self._last_complaint = error.cause
            log.warning("%s; still trying for cluster %s", error, self._transport.cluster)
        self._stop.wait(_RETRY_S)
