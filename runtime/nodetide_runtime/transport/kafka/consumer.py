"""A librdkafka consumer, as both kinds of reader use it."""

import time
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from nodetide_runtime.transport.errors import OnError
from nodetide_runtime.transport.kafka.config import new_client
from nodetide_runtime.transport.kafka.errors import translate, translated
from nodetide_runtime.transport.reading import Message, Partition

AnswerT = TypeVar("AnswerT")

_LEADER_RETRY_S = 0.2


class KafkaConsumer:
    def __init__(
        self, brokers: str, config: dict[str, Any], patience: float, on_error: OnError, *, joins: bool
    ) -> None:
        self.brokers, self._patience, self._on_error = brokers, patience, on_error
        self._joins = joins
        self._errors: deque[KafkaError] = deque()
        own = {"error_cb": self._errors.append, "enable.partition.eof": True}
        self.client = new_client(confluent_kafka.Consumer, {**config, **own})

    def fetch(self, timeout: float, most: int) -> tuple[list[Message], dict[Partition, int]]:
        """Return some messages, and the end of each partition that has been read to its end."""
        with translated(self.brokers):
            # While it waits, librdkafka refills its queue, so only what is taken with no wait is bounded in size.
            fetched: list[Any] = self.client.consume(most, 0)
            if not fetched and (fetched := self.client.consume(1, timeout)) and most > 1:
                fetched += self.client.consume(most - 1, 0)
        messages, ends = [], {}
        for each in fetched:
            if (error := each.error()) is None:
                headers = each.headers()
                messages.append(
                    Message(
                        each.topic(),
                        each.partition(),
                        each.offset(),
                        each.timestamp()[1],
                        each.key(),
                        each.value(),
                        headers and dict(headers),
                    )
                )
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[each.topic(), each.partition()] = each.offset()
            else:
                self._errors.append(error)
        self._report_errors()
        return messages, ends

    def known_end(self, partition: Partition) -> int | None:
        """Return the partition's end as of the last fetch. It asks nobody."""
        offsets = self.client.get_watermark_offsets(TopicPartition(*partition), cached=True)
        return offsets[1] if offsets is not None and offsets[1] >= 0 else None

    def partitions(self, topic: str) -> list[Partition]:
        with translated(self.brokers):
            metadata = self.client.list_topics(topic, timeout=self._patience).topics[topic]
        if metadata.error is not None:
            raise translate(metadata.error, self.brokers)
        return [(topic, number) for number in metadata.partitions]

    def span(self, partition: Partition) -> range:
        offsets = self._ask_leader(
            lambda: self.client.get_watermark_offsets(TopicPartition(*partition), self._patience)
        )
        if offsets is None:
            raise translate(KafkaError(KafkaError._TIMED_OUT), self.brokers)
        return range(*offsets)

    def offset_at(self, partition: Partition, moment: int) -> int | None:
        wanted = TopicPartition(*partition, max(0, moment))
        (found,) = self._ask_leader(lambda: self.client.offsets_for_times([wanted], self._patience))
        if found.error is not None:
            raise translate(found.error, self.brokers)
        return found.offset if found.offset >= 0 else None

    def committed(self, partitions: Collection[Partition], unless_noted: str = "") -> dict[Partition, int]:
        asked = [TopicPartition(*partition) for partition in partitions]
        with translated(self.brokers):
            found = self.client.committed(asked, self._patience) if asked else []
        wanted = [each for each in found if not unless_noted or each.metadata != unless_noted]
        return {(each.topic, each.partition): each.offset for each in wanted if each.offset >= 0}

    def _ask_leader(self, question: Callable[[], AnswerT]) -> AnswerT:
        """Ask again while the partition is between leaders, as it is when new and while a broker restarts."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return question()
            except KafkaException as failure:
                if "LEADER" not in failure.args[0].name() or time.monotonic() > deadline:
                    raise translate(failure.args[0], self.brokers) from None
            time.sleep(_LEADER_RETRY_S)

    def _report_errors(self) -> None:
        while self._errors:
            error = self._errors.popleft()
            if error.fatal():
                raise translate(error, self.brokers)
            # librdkafka looks for the group's coordinator even if it never joins.
            if self._joins or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                self._on_error(translate(error, self.brokers))
