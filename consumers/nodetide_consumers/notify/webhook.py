"""The JSON webhook. It reads the findings topic in a consumer group, and commits only what the receiver has taken.

So Kafka is its queue: neither an outage of the receiver nor a crash here loses a notification.
"""

import contextlib
from urllib.parse import quote

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from nodetide_consumers.notify.receiver import Outcome, Receiver
from nodetide_runtime.transport.kafka.config import consumer_config, new_client
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, group_id

# A webhook that has just been set up is not sent the topic's month of history.
_FIRST_LOOKBACK_MS = 10 * 60_000
_ANSWER_TIMEOUT_S = 10.0


class Webhook(Receiver):
    def __init__(self, settings: Settings, url: str) -> None:
        super().__init__(settings.detect, "detect.webhook", url)
        self._settings = settings
        self._decoder = MessageDecoder(Finding, settings.cluster)
        self._history_ends = now_ms() - _FIRST_LOOKBACK_MS
        self._in_history: set[int | None] = set()
        """The partitions in which the group has no place yet."""

    def _work(self) -> None:
        settings = self._settings
        group = group_id(settings.cluster, "detect-webhook")
        config = consumer_config(settings.kafka, "detect", group, {"error_cb": lambda _: None})  # the feed reports them
        with contextlib.closing(new_client(Consumer, config)) as consumer:
            consumer.subscribe([FINDINGS.name(settings.cluster)], on_assign=self._on_assign)
            while not self._stop.is_set():
                message = consumer.poll(0.3)
                if message is not None and message.error() is None:
                    self._handle(consumer, message)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._in_history -= {place.partition for place in partitions}
        places = consumer.committed(partitions, _ANSWER_TIMEOUT_S) if partitions else []
        self._in_history |= {place.partition for place in places if place.offset < 0}

    def _handle(self, consumer: Consumer, message: Message) -> None:
        if message.partition() in self._in_history:
            if message.timestamp()[1] < self._history_ends:
                return
            # Marks the start, so that a restart does not take what the receiver has yet to accept for history.
            self._in_history.remove(message.partition())
            _commit(consumer, _place(message))
        outcome = self._deliver(message)
        if outcome is Outcome.LATER:
            with contextlib.suppress(KafkaException):  # the partition has gone to a replica, which sends it instead
                consumer.seek(_place(message))
            self._back_off()
        elif outcome is not None:
            _commit(consumer, _place(message, after=True))

    def _deliver(self, message: Message) -> Outcome | None:
        try:
            finding = self._decoder.decode(message.value())
        except UnreadableMessage:
            return None  # the readers that keep findings set it aside
        if not self.wants(finding):
            return None
        state = "open" if finding.resolved is None else "resolved"
        return self._post(message.value() or b"", {"Idempotency-Key": quote(f"{finding.id}:{state}", safe=":@+")})


def _place(message: Message, after: bool = False) -> TopicPartition:
    return TopicPartition(message.topic() or "", message.partition() or 0, (message.offset() or 0) + after)


def _commit(consumer: Consumer, place: TopicPartition) -> None:
    with contextlib.suppress(KafkaException):  # at worst, the notification is sent again
        consumer.commit(offsets=[place], asynchronous=False)
