"""Records with only some of their fields. Skipping a value costs a tenth of what decoding and keeping it does."""

from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from nodetide_schemas.record import Record

RecordT = TypeVar("RecordT", bound=Record)


def narrowed(
    record: type[RecordT], kept: Collection[str], unknown: Collection[str] = (), **types: Any
) -> type[RecordT]:
    """Return a smaller class that stands in for `record`. `types` names further fields, and gives them another type.

    The `unknown` fields read as None. Reading any other raises, so that code which needs more cannot go wrong quietly.
    """
    return msgspec.defstruct(  # type: ignore[return-value]
        record.__name__,
        [
            (each.name, types.get(each.name, each.type), _default_of(each))
            for each in msgspec.structs.fields(record)
            if each.name in kept or each.name in types
        ],
        bases=(Record,),
        namespace=dict.fromkeys(unknown),
        kw_only=True,
    )


def retyped(record: type[RecordT], **types: Any) -> type[RecordT]:
    """Return a subclass of `record` in which some fields have another type."""
    defaults = {each.name: _default_of(each) for each in msgspec.structs.fields(record)}
    fields = [(name, kind, defaults[name]) for name, kind in types.items()]
    return msgspec.defstruct(record.__name__, fields, bases=(record,), kw_only=True)  # type: ignore[return-value]


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    return msgspec.field(default=field.default, default_factory=field.default_factory)  # type: ignore[call-overload]
