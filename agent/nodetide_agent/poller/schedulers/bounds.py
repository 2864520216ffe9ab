"""Holding records to the bounds of the messages. One field beyond them would make readers refuse a whole snapshot."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.losses import current_losses, lose_value
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_NAME_LENGTH
from nodetide_schemas.record import Record, clean_text

RecordT = TypeVar("RecordT", bound=Record)

_BATCH = 1000
# NUL, which databases refuse, and what JSON makes of a number that is not one.
_UNSTORABLE = re.compile(rb"\\u0000|:null[,}]")


def within_bounds(records: list[RecordT]) -> list[RecordT]:
    """Return records of one type, with long text cut, and impossible values absent and counted.

    A record whose required fields cannot be mended is skipped and counted.
    """
    checked: list[RecordT] = []
    for start in range(0, len(records), _BATCH):
        batch = records[start : start + _BATCH]
        if _is_valid(batch, type(batch[0])):
            checked += batch
            continue
        for item in convert_each(((0, record) for record in batch), mended):
            if isinstance(item, BadRow):
                current_losses().skipped.append(item)
            else:
                checked.append(item)
    return checked


def mended(record: RecordT) -> RecordT:
    if _is_valid([record], type(record)):
        return record
    kept: dict[str, Any] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        candidates = [value]
        if isinstance(value, str):
            candidates = [clean_text(value, len(value)), clean_text(value), clean_text(value, MAX_NAME_LENGTH)]
        valid = [candidate for candidate in candidates if _is_valid([candidate], field.type, isinstance(value, str))]
        if valid:
            kept[field.name] = valid[0]
        elif field.required:
            raise ValueError(f"{str(value)[:40]!r} cannot be the {field.name} of a {type(record).__name__.lower()}")
        elif value != "":
            lose_value(field.name, f"{str(value)[:40]!r} is out of range")
    return type(record)(**kept)


def _is_valid(items: list[Any], item_type: Any, is_clean: bool = False) -> bool:
    try:
        encoded = encode(items)
        msgspec.json.decode(encoded, type=list[item_type])
    except (msgspec.MsgspecError, UnicodeError, OverflowError):
        return False
    return is_clean or not ((b"\\u0000" in encoded or b"null" in encoded) and _UNSTORABLE.search(encoded))
