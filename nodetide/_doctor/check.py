"""The outcome of one of `nodetide doctor`'s checks."""

from typing import Literal

from nodetide_schemas.record import Record

UPGRADE_FOR_NEW_OUTPUT = (
    "nodetide does not understand this output of the scheduler. Upgrade it, and if that does not help, report this "
    "line with the scheduler's version."
)


class Check(Record):
    name: str
    """What was checked."""
    status: Literal["ok", "skipped", "warning", "failed"]
    """Only `failed` keeps data from flowing."""
    found: str
    """What was found."""
    fix: str | None = None
    """What to do about a warning or a failure."""
