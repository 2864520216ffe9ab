"""What all messages are made of: the base class and the bounded field types.

Sizes are bytes, durations seconds, times Unix milliseconds and shares 0 to 1. Unknown is None, and absent in JSON.
"""

import time
from typing import Annotated

import msgspec
from msgspec import Meta

from nodetide_schemas.limits import MAX_NAME_LENGTH, MAX_TEXT_LENGTH

# The bounds keep every decoded value storable in SQL and printable as a date.
_LARGEST_INTEGER = 2**63 - 1
_END_OF_YEAR_9999 = 253_402_300_799_999

ClusterName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$(?!\n)", max_length=200)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Count = Annotated[int, Meta(ge=0, le=_LARGEST_INTEGER)]
Bytes = Count
Time = Annotated[int, Meta(ge=0, le=_END_OF_YEAR_9999)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Seconds = Amount
Share = Annotated[float, Meta(ge=0, le=1)]


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """A message or a part of one. Records hold no cycles, so the garbage collector may skip them.

    The string under each field is its description in the JSON Schemas and the docs.
    """


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def clean_text(text: str | bytes, limit: int = MAX_TEXT_LENGTH) -> str:
    """Make outside text fit a message: valid UTF-8, without NUL, and at most `limit` characters."""
    raw = text.encode(errors="replace") if isinstance(text, str) else text
    return raw.decode(errors="replace").replace("\0", "\ufffd")[:limit]
