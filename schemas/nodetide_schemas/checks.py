"""The outcome of one of `nodetide doctor`'s checks."""

from typing import Literal

from nodetide_schemas.record import Record


class Check(Record):
    name: str
    """What was checked."""
    status: Literal["ok", "skipped", "warning", "failed"]
    """Only `failed` keeps data from flowing."""
    found: str
    """What was found."""
    fix: str | None = None
    """What to do about a warning or a failure."""
