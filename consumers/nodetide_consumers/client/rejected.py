"""Lists the messages that were set aside, and sends back those that this release can read."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from nodetide_consumers.client.topic_reader import read_topic
from nodetide_runtime.transport.kafka.config import new_client, producer_config
from nodetide_runtime.transport.kafka.connecting import TIMEOUT_S, connect, explained
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, SnapshotPart
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import JOBS, REJECTED, SAMPLES, SCHEDULER

REPLAYABLE, REPLAYED, UNREADABLE = "replayable", "replayed", "unreadable"

# A replay is noted on the rejected topic itself: the same record again, with this header and without its value.
_REPLAYED_HEADER = "nodetide-replayed"
# On a compacted topic the last write wins, so an old finding that was sent again would replace the present one.
_REPLAYED_TYPES = ((SAMPLES, Sample), (SCHEDULER, SnapshotPart), (JOBS, FinishedRun))
_BYTES_PER_ROUND = 4 * MAX_MESSAGE_BYTES
_PREVIEW_BYTES = 200

_decode_record = msgspec.json.Decoder(Rejected).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Origin = tuple[str, int, int, int]
Keyed = tuple[bytes | None, Rejected]


class Rejection(msgspec.Struct):
    """One message, however many roles rejected it."""

    topic: str
    partition: int
    offset: int
    appended: int
    readers: list[str]
    reason: str
    status: str
    preview: str

    @property
    def origin(self) -> Origin:
        return self.topic, self.partition, self.offset, self.appended


def list_rejected(settings: Settings) -> list[Rejection]:
    connect(AdminClient, settings, "client")  # fails with the cause, where a reader would only time out
    decoders = {
        topic.name(settings.cluster): MessageDecoder[Any](kind, settings.cluster) for topic, kind in _REPLAYED_TYPES
    }
    found: dict[Origin, Rejection] = {}
    for message, record in _records(settings):
        origin = _origin(record)
        if origin not in found:
            status = REPLAYABLE if _can_read(record, decoders.get(record.topic)) else UNREADABLE
            preview = record.value[:_PREVIEW_BYTES].decode(errors="replace")
            found[origin] = Rejection(*origin, [], record.reason, status, preview)
        if record.reader not in found[origin].readers:
            found[origin].readers.append(record.reader)
        if _REPLAYED_HEADER in dict(message.headers() or ()):
            found[origin].status = REPLAYED
    return list(found.values())


def replay_rejected(settings: Settings, rejections: list[Rejection]) -> int:
    """Send each replayable one back to its topic once, and return how many there were."""
    wanted = {rejection.origin: rejection for rejection in rejections if rejection.status == REPLAYABLE}
    count = len(wanted)
    if not wanted:
        return 0
    with explained(settings):
        replayer = _Replayer(settings)
        batch: list[Keyed] = []
        size = 0
        for message, record in _records(settings):
            if wanted.pop(_origin(record), None):
                batch.append((message.key(), record))
                size += len(record.value)
            if size >= _BYTES_PER_ROUND:
                replayer.replay(batch)
                batch, size = [], 0
        replayer.replay(batch)
    return count - len(wanted)


def aged(value: bytes, seconds: float) -> bytes:
    """Return a sample or snapshot part as it is to be sent `seconds` after it was first appended."""
    fields = _decode_fields(value)
    age = msgspec.json.decode(fields["age"]) if "age" in fields else 0.0
    fields.pop("delivery", None)  # it told of the spool at the first send
    return encode({**fields, "age": round(age + max(0.0, seconds), 3)})


def _records(settings: Settings) -> Iterator[tuple[Message, Rejected]]:
    for message in read_topic(settings, REJECTED, since=0, group=None, follow=False):
        try:
            record = _decode_record(message.value() or b"")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue  # not written by nodetide, and there is nowhere further to set it aside
        yield message, record


def _origin(record: Rejected) -> Origin:
    return record.topic, record.partition, record.offset, record.appended


def _can_read(record: Rejected, decoder: MessageDecoder[Any] | None) -> bool:
    if decoder is None or record.truncated:
        return False
    try:
        decoder.decode(record.value)
    except UnreadableMessage:
        return False
    return True


class _Replayer:
    def __init__(self, settings: Settings) -> None:
        self._cluster = settings.cluster
        overrides = {"message.max.bytes": 2 * MAX_MESSAGE_BYTES, "message.timeout.ms": int(TIMEOUT_S * 1000)}
        self._producer = new_client(Producer, producer_config(settings.kafka, "client", overrides))
        self._errors: list[KafkaError] = []
        self._last_appended = 0
        self._clock_offset: float | None = None

    def replay(self, batch: list[Keyed]) -> None:
        for key, record in batch:
            waited = self._broker_time(key, record) - record.appended / 1000
            has_age = record.topic != JOBS.name(self._cluster)
            self._send(record.topic, key, aged(record.value, waited) if has_age else record.value)
        # Notes come last: a crash between the two repeats a replay, which storing ignores, rather than losing one.
        self._flush()
        for key, record in batch:
            note = encode(msgspec.structs.replace(record, value=b""))
            self._send(REJECTED.name(self._cluster), key, note, {_REPLAYED_HEADER: b"1"})
        self._flush()

    def _broker_time(self, key: bytes | None, record: Rejected) -> float:
        """Ages are by the broker's clock, which is read by appending a record. Rejections may repeat harmlessly."""
        if self._clock_offset is None:
            self._send(REJECTED.name(self._cluster), key, encode(record))
            self._flush()
            self._clock_offset = self._last_appended / 1000 - time.monotonic()
        return time.monotonic() + self._clock_offset

    def _send(self, topic: str, key: bytes | None, value: bytes, headers: dict[str, Any] | None = None) -> None:
        self._producer.produce(topic, value, key, on_delivery=self._on_delivery, headers=headers or {})

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self._last_appended = message.timestamp()[1]
        else:
            self._errors.append(error)

    def _flush(self) -> None:
        if self._producer.flush(2 * TIMEOUT_S):
            self._errors.append(KafkaError(KafkaError._MSG_TIMED_OUT))
        if self._errors:
            raise KafkaException(self._errors[0])
