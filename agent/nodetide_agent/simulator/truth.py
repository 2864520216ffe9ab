"""The ground truth of an injected fault."""

from typing import Literal

from nodetide_schemas.record import Record


class Fault(Record, kw_only=True):
    """One fault, which should give one finding. Times are Unix milliseconds of event time."""

    v: Literal[1]
    kind: str
    """The rule that should find it."""
    onset: int
    end: int
    """When it stops, which may be after the simulation does."""
    job: str | None = None
    """The job, or the array, at fault."""
    user: str | None = None
    nodes: list[str]
    """The nodes on which it shows."""
    also: list[str]
    """Other rules that it may rightly trigger on the same job or nodes. Their findings are not false alerts."""
    details: dict[str, float]
    """The numbers that say how large it is."""
