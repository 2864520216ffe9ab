"""Where a reader that keeps no offsets should begin."""

import time
from collections import defaultdict

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

REQUEST_TIMEOUT_S = 2.0
_FURTHEST_BACK = 4096
_READ_TIMEOUT_S = 4.0


class _PartHeader(msgspec.Struct):
    poller: str
    snapshot: int
    part: int
    parts: int


def offset_range(consumer: Consumer, topic: str, partition: int) -> tuple[int, int]:
    """Return a partition's first offset and the one after its last."""
    offsets = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=REQUEST_TIMEOUT_S)
    if offsets is None:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    return offsets


def offset_at(consumer: Consumer, topic: str, partition: int, since: int, end: int) -> int:
    """Return the offset of the first message appended at `since` or later, or `end` if there is none."""
    (found,) = consumer.offsets_for_times([TopicPartition(topic, partition, max(0, since))], REQUEST_TIMEOUT_S)
    if found.error is not None:
        raise KafkaException(found.error)
    return found.offset if found.offset >= 0 else end


def whole_snapshot_before(scout: Consumer, topic: str, partition: int, first: int, end: int) -> int:
    """Return the offset at which the last whole snapshot before `end` begins, reading backwards in growing steps."""
    parts_seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    start, step = end, 2
    while start > first and end - start < _FURTHEST_BACK:
        start, stop, step = max(first, start - step), start, min(2 * step, 32)
        for offset, header in reversed(_read_headers(scout, topic, partition, start, stop)):
            seen = parts_seen[header.poller, header.snapshot]
            seen.add(header.part)
            if len(seen) >= header.parts:
                return offset
    return start


def _read_headers(scout: Consumer, topic: str, partition: int, start: int, stop: int) -> list[tuple[int, _PartHeader]]:
    scout.assign([TopicPartition(topic, partition, start)])
    headers = []
    deadline = time.monotonic() + _READ_TIMEOUT_S
    while time.monotonic() < deadline:
        message = scout.poll(0.2)
        if message is None or message.error():
            continue
        deadline = time.monotonic() + _READ_TIMEOUT_S
        offset = message.offset() or 0
        try:
            if offset < stop:
                headers.append((offset, msgspec.json.decode(message.value() or b"", type=_PartHeader)))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass  # the feed rejects it when it gets there
        if offset + 1 >= stop:
            return headers
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
