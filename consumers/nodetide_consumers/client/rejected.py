"""Lists the messages that were set aside, and sends back those that this release can read."""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson

from nodetide_consumers.client.topic_reader import read_topic
from nodetide_runtime.transport import Message, Transport
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, SnapshotPart
from nodetide_schemas.topics import JOBS, REJECTED, SAMPLES, SCHEDULER

REPLAYABLE, REPLAYED, UNREADABLE = "replayable", "replayed", "unreadable"

# A replay is noted on the rejected topic itself: the same record again, with this header and without its value.
_REPLAYED_HEADER = "nodetide-replayed"
# On a compacted topic the last write wins, so an old finding that was sent again would replace the present one.
_REPLAYED_TYPES = ((SAMPLES, Sample), (SCHEDULER, SnapshotPart), (JOBS, FinishedRun))
_BYTES_PER_ROUND = 4 * MAX_MESSAGE_BYTES
_PREVIEW_BYTES = 200
_GIVE_UP_AFTER_S = 15.0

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


def list_rejected(transport: Transport) -> list[Rejection]:
    transport.check()  # fails with the cause, where a reader would only time out
    decoders = {
        topic.name(transport.cluster): MessageDecoder[Any](kind, transport.cluster) for topic, kind in _REPLAYED_TYPES
    }
    found: dict[Origin, Rejection] = {}
    for message, record in _records(transport):
        origin = _origin(record)
        if origin not in found:
            status = REPLAYABLE if _can_read(record, decoders.get(record.topic)) else UNREADABLE
            preview = record.value[:_PREVIEW_BYTES].decode(errors="replace")
            found[origin] = Rejection(*origin, [], record.reason, status, preview)
        if record.reader not in found[origin].readers:
            found[origin].readers.append(record.reader)
        if _REPLAYED_HEADER in (message.headers or ()):
            found[origin].status = REPLAYED
    return list(found.values())


def replay_rejected(transport: Transport, rejections: list[Rejection]) -> int:
    """Send each replayable one back to its topic once, and return how many there were."""
    wanted = {rejection.origin: rejection for rejection in rejections if rejection.status == REPLAYABLE}
    count = len(wanted)
    if not wanted:
        return 0
    replayer = _Replayer(transport)
    batch: list[Keyed] = []
    size = 0
    for message, record in _records(transport):
        if wanted.pop(_origin(record), None):
            batch.append((message.key, record))
            size += len(record.value)
        if size >= _BYTES_PER_ROUND:
            replayer.replay(batch)
            batch, size = [], 0
    replayer.replay(batch)
    return count - len(wanted)


def aged(value: bytes, seconds: float) -> bytes:
    """Return a sample or snapshot part as it is to be sent `seconds` after it was first appended."""
    fields = _decode_fields(value)  # each stays as it was written, since it may be from a later release
    age = orjson.loads(bytes(fields["age"])) if "age" in fields else 0.0
    fields.pop("delivery", None)  # it told of the spool at the first send
    return encode({**fields, "age": round(age + max(0.0, seconds), 3)})


def _records(transport: Transport) -> Iterator[tuple[Message, Rejected]]:
    for message in read_topic(transport, REJECTED, since=0):
        try:
            record = _decode_record(message.value or b"")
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
    def __init__(self, transport: Transport) -> None:
        self._topics = {topic.name(transport.cluster): topic for topic, _ in _REPLAYED_TYPES}
        self._producer = transport.producer(give_up_after=_GIVE_UP_AFTER_S)
        self._clock_offset: float | None = None

    def replay(self, batch: list[Keyed]) -> None:
        for key, record in batch:
            topic, waited = self._topics[record.topic], self._broker_time(key, record) - record.appended / 1000
            self._producer.send(topic, key, record.value if topic == JOBS else aged(record.value, waited))
        # Notes come last: a crash between the two repeats a replay, which storing ignores, rather than losing one.
        self._producer.wait()
        for key, record in batch:
            note = encode(msgspec.structs.replace(record, value=b""))
            self._producer.send(REJECTED, key, note, headers={_REPLAYED_HEADER: b"1"})
        self._producer.wait()

    def _broker_time(self, key: bytes | None, record: Rejected) -> float:
        """Ages are by the broker's clock, which is read by appending a record. Rejections may repeat harmlessly."""
        if self._clock_offset is None:
            self._producer.deliver(REJECTED, [(key, encode(record))])
            self._clock_offset = self._producer.last_appended / 1000 - time.monotonic()
        return time.monotonic() + self._clock_offset
