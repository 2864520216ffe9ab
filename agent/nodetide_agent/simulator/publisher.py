"""Sends a fleet's messages to Kafka as its agents and its poller would."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from nodetide_agent.simulator.fleet import Message
from nodetide_runtime.transport.kafka.config import explain_error, producer_config
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot, SnapshotPart, run_key
from nodetide_schemas.settings import Settings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import JOBS, SAMPLES, SCHEDULER

log = logging.getLogger("nodetide.simulate")

_BURST_BYTES = 512 * 1024
_RETRY_S = 1.0


class _Outgoing(NamedTuple):
    topic: str
    key: str
    time_ms: int
    message: Sample | SnapshotPart | FinishedRun


class FleetPublisher:
    """Delivers in bursts, each at least once, so that no message waits long in the producer with a stale `age`."""

    def __init__(
        self, settings: Settings, cluster: str, stop: threading.Event, pace: Callable[[], None] | None
    ) -> None:
        self.delivered = 0
        self._cluster = cluster
        self._brokers = settings.kafka.brokers or ""
        self._stop = stop
        self._pace = pace
        self._topics = [topic.name(cluster) for topic in (SAMPLES, SCHEDULER, JOBS)]
        self._poller = f"simulator-{now_ms():x}"
        self._snapshots = 0
        self._burst: list[_Outgoing] = []
        self._burst_bytes = 0
        self._error: KafkaError | None = None
        self._last_complaint = ""
        overrides = {
            "delivery.report.only.error": True,
            "on_delivery": self._note_failure,
            "message.timeout.ms": 10_000,
        }
        if settings.simulate.separate_batches:
            overrides |= {"batch.num.messages": 1, "linger.ms": 0, "enable.idempotence": False}
        self._producer = Producer(producer_config(settings.kafka, "simulate", overrides))

    def wait_for_topics(self) -> None:
        """Return once all the topics exist, or on being stopped."""
        for topic in self._topics:
            while not self._stop.is_set():
                try:
                    error = self._producer.list_topics(topic, timeout=2).topics[topic].error
                except KafkaException as failure:
                    error = failure.args[0]
                if error is None:
                    break
                self._complain(error)

    def send(self, time_ms: int, message: Message) -> None:
        for outgoing in self._address(time_ms, message):
            self._burst.append(outgoing)
            self._burst_bytes += self._produce(outgoing)
            if self._burst_bytes >= _BURST_BYTES:
                self.flush()

    def flush(self) -> None:
        """Return once the broker has the burst, or on being stopped."""
        if not self._burst:
            return
        while True:
            while (unsent := self._producer.flush(0.5)) and not self._stop.is_set():
                pass
            if self._error is None or self._stop.is_set():
                break
            self._complain(self._error)
            self._error = None
            for outgoing in self._burst:
                self._produce(outgoing)
        if not unsent and self._error is None:
            self.delivered += len(self._burst)
        self._burst, self._burst_bytes = [], 0
        if self._pace and not self._stop.is_set():
            self._pace()

    def _address(self, time_ms: int, message: Message) -> Iterator[_Outgoing]:
        samples, scheduler, jobs = self._topics
        if isinstance(message, Sample):
            yield _Outgoing(samples, message.node, time_ms, message)
        elif isinstance(message, Snapshot):
            self._snapshots += 1
            for part in split_snapshot(message, self._cluster, self._poller, self._snapshots - 1):
                if not self._stop.is_set():
                    yield _Outgoing(scheduler, self._poller, time_ms, part)
        else:
            yield _Outgoing(jobs, run_key(message.job), time_ms, message)

    def _produce(self, outgoing: _Outgoing) -> int:
        topic, key, time_ms, message = outgoing
        if not isinstance(message, FinishedRun):
            message.age = max(now_ms() - time_ms, 0) / 1000
        value = encode(message)
        try:
            self._producer.produce(topic, value, key)
        except KafkaException as failure:
            self._error = failure.args[0]
        return len(value)

    def _note_failure(self, error: KafkaError | None, message: object) -> None:
        self._error = error or self._error

    def _complain(self, error: KafkaError) -> None:
        """Say what is wrong, once for each kind of error in a row, and wait before the next try."""
        if error.name() != self._last_complaint:
            self._last_complaint = error.name()
            log.warning("%s; still trying for cluster %s", explain_error(error, self._brokers), self._cluster)
        self._stop.wait(_RETRY_S)
