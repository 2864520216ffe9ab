"""Decoding Slurm's JSON, so that a field whose form a new release has changed costs only that field."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import fields

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.losses import lose_value
from nodetide_agent.poller.schedulers.slurm.json_values import Shape

T = TypeVar("T")
ShapeT = TypeVar("ShapeT", bound=Shape)

# A string, which is kept, or a word that C prints for a number that JSON lacks.
_STRING_OR_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|-?\b(?:inf|Infinity|nan|NaN)\b', re.DOTALL)

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Field(NamedTuple):
    name: str
    key: str
    required: bool
    decode: Callable[[msgspec.Raw], Any]


def decode_mended(decode: Callable[[bytes], T], data: bytes) -> T:
    """Decode what Slurm calls JSON. It passes on names that are not UTF-8, and prints an endless share as `inf`."""
    try:
        return decode(data)
    except msgspec.ValidationError:
        raise
    except (UnicodeDecodeError, msgspec.DecodeError):
        mended = _STRING_OR_NOT_A_NUMBER.sub(lambda found: found[1] or b"null", _as_utf8(data))
        if mended == data:
            raise
        return decode(mended)


def decode_record(raw: msgspec.Raw, shape: type[ShapeT]) -> ShapeT:
    """Decode one record, less the optional fields that cannot be read. Raise ValueError if a needed one cannot."""
    try:
        return cast(ShapeT, _decoder(shape)(raw))
    except (UnicodeDecodeError, msgspec.DecodeError):
        given = _decode_object(_as_utf8(bytes(raw)))
    kept = {}
    for field in _fields(shape):
        if field.key not in given:
            if field.required:
                raise ValueError(f"it has no {field.key}")
            continue
        try:
            kept[field.name] = field.decode(given[field.key])
        except ValueError as error:
            if field.required or field.name in shape.essential:
                raise ValueError(f"in {field.key}, {error}") from None
            lose_value(field.key, f"{bytes(given[field.key])[:40].decode(errors='replace')!r} is of an unknown form")
    return shape(**kept)


def convert_records(
    records: Iterable[msgspec.Raw], shape: type[ShapeT], convert: Callable[[ShapeT], T]
) -> Iterator[T | BadRow]:
    return convert_each(enumerate(records, 1), lambda raw: convert(decode_record(raw, shape)))


def _as_utf8(data: bytes) -> bytes:
    return data.decode(errors="replace").encode()


@cache
def _decoder(kind: Any) -> Callable[[msgspec.Raw], Any]:
    return msgspec.json.Decoder(kind).decode


@cache
def _fields(shape: type[Shape]) -> list[_Field]:
    def decoder(kind: Any) -> Callable[[msgspec.Raw], Any]:
        # A plain group of fields, such as a run's `time`, loses only its unreadable members.
        is_group = isinstance(kind, type) and issubclass(kind, Shape)
        return (lambda raw: decode_record(raw, kind)) if is_group else _decoder(kind)

    return [_Field(field.name, field.encode_name, field.required, decoder(field.type)) for field in fields(shape)]
