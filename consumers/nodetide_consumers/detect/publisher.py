"""Writes findings to their topic."""

import logging
from collections.abc import Iterable
from functools import partial

from confluent_kafka import KafkaError, Producer

from nodetide_runtime.transport.kafka.config import explain_error, new_client, producer_config
from nodetide_schemas.codec import encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS

log = logging.getLogger(__name__)


class FindingPublisher:
    """Keeps each finding's latest state until the broker has acknowledged it."""

    def __init__(self, settings: Settings) -> None:
        self._brokers = settings.kafka.brokers or ""
        self._topic = FINDINGS.name(settings.cluster)
        self._producer = new_client(Producer, producer_config(settings.kafka, "detect", {"error_cb": lambda _: None}))
        self._latest: dict[str, Finding] = {}
        self._to_repeat: set[str] = set()
        self._failing = False

    def send(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._latest[finding.id] = finding
            try:
                self._producer.produce(
                    self._topic, encode(finding), finding.id, on_delivery=partial(self._on_delivery, finding)
                )
            except BufferError:
                self._to_repeat.add(finding.id)

    def flush(self, timeout: float) -> bool:
        """Return whether Kafka has everything."""
        if self._latest:
            again, self._to_repeat = self._to_repeat, set()
            self.send([self._latest[name] for name in again if name in self._latest])
            self._producer.flush(timeout)
        return not self._latest

    def _on_delivery(self, finding: Finding, error: KafkaError | None, _: object) -> None:
        if error is not None:
            if not self._failing:
                log.warning("cannot publish a finding: %s; still trying", explain_error(error, self._brokers))
            self._to_repeat.add(finding.id)
        elif self._latest.get(finding.id) is finding:
            del self._latest[finding.id]
        self._failing = error is not None
