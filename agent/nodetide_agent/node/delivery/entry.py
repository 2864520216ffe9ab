"""A sample on its way to Kafka, and its forms on the wire and on disk."""

import functools
import os
import struct
import time
import zlib
from collections.abc import Iterator

from nodetide_schemas.codec import encode
from nodetide_schemas.sample import Delivery, Sample

# The last byte is the format's version. UTF-8 never holds 0xff, so no sample can contain this marker.
_MAGIC = b"\xffNT1"
_FRAME = struct.Struct("<4sII")  # magic, the body's length, the body's CRC-32
_BODY_HEAD = struct.Struct("<QQd16sH")  # index, drops so far, seconds since boot, boot id, the key's length

NOT_ON_DISK = -1


def seconds_since_boot() -> float:
    """Unlike the wall clock this never steps, and unlike the monotonic clock it runs on through a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@functools.cache
def this_boot() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return bytes.fromhex(file.read().replace("-", ""))
    except (OSError, ValueError):
        return os.urandom(16)  # every restart then counts as a reboot, which errs on the safe side


class SpoolEntry:
    """An encoded sample, without the fields that each send sets anew."""

    __slots__ = ("boot", "delivered", "index", "key", "payload", "taken")

    def __init__(self, key: bytes, payload: bytes, taken: float, boot: bytes, index: int = NOT_ON_DISK) -> None:
        self.key = key
        self.payload = payload
        self.taken = taken
        self.boot = boot
        self.index = index
        self.delivered = False

    @classmethod
    def of(cls, sample: Sample, taken: float) -> "SpoolEntry":
        return cls(sample.node.encode(), encode(sample), taken, this_boot())

    def message(self, delivery: Delivery) -> bytes:
        """Return the message to send now, with its age and delivery counts.

        They are spliced into the JSON. That is cheaper than decoding it, and keeps fields that another release wrote.
        """
        if self.boot == this_boot():
            timing = b'"age":%.3f' % max(0.0, seconds_since_boot() - self.taken)
        else:
            timing = b'"prior_boot":true'
        return b'%b,%b,"delivery":%b}' % (self.payload[:-1], timing, encode(delivery))


def pack_record(entry: SpoolEntry, index: int, dropped: int) -> bytes:
    body = _BODY_HEAD.pack(index, dropped, entry.taken, entry.boot, len(entry.key)) + entry.key + entry.payload
    return _FRAME.pack(_MAGIC, len(body), zlib.crc32(body)) + body


def unpack_records(data: bytes) -> Iterator[tuple[SpoolEntry, int]]:
    """Yield each whole record, with the count of drops when it was written. Damaged records are skipped."""
    position = data.find(_MAGIC)
    while 0 <= position <= len(data) - _FRAME.size:
        _, length, checksum = _FRAME.unpack_from(data, position)
        start = position + _FRAME.size
        body = data[start : start + length] if _BODY_HEAD.size <= length <= len(data) - start else b""
        if body and zlib.crc32(body) == checksum:
            index, dropped, taken, boot, key_length = _BODY_HEAD.unpack_from(body)
            key_end = _BODY_HEAD.size + key_length
            yield SpoolEntry(body[_BODY_HEAD.size : key_end], body[key_end:], taken, boot, index), dropped
            position = data.find(_MAGIC, start + length)
        else:
            position = data.find(_MAGIC, position + 1)
