"""What a sink writes to."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from nodetide_consumers.store.positions import Positions
from nodetide_consumers.store.samples import Written
from nodetide_runtime.transport import Partition
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.topics import Topic

_NUMBERED_JOB = re.compile(r"([0-9]{1,10})(\.[A-Za-z].*)?")


class Received(NamedTuple):
    """A decoded message, or a whole snapshot."""

    content: Sample | Snapshot | FinishedRun | Finding
    time: int
    """When the broker appended it. For a snapshot, when it was taken by the broker's clock."""


class Target(Protocol):
    """One thread at a time calls it. Any method may raise StoreUnavailable, and is then tried again."""

    topics: Sequence[Topic]

    def open(self) -> str:
        """Make the tables, and return an id that no other target has."""

    def write(self, records: Sequence[Received]) -> Written:
        """Store durably or raise. Writing a record twice changes nothing. DataRefused blames one of the records."""

    def maintain(self, *, after_outage: bool = False) -> str | None:
        """Do a bounded piece of any upkeep that is due, between writes. Return why it fails, for as long as it does.

        What failed while the database was away is due at once `after_outage`.
        """

    def forget(self, user: str) -> Counter[str]:
        """Take a person out of what is stored, and out of any replay of it. Return the rows changed, by table."""

    def close(self) -> None: ...


@runtime_checkable
class PositionedTarget(Target, Protocol):
    """A target that keeps its own place in the stream. After StoreWentBack, it is opened again."""

    positions: Positions
    """As last seen. It is replaced whole, so any thread may look at it."""

    def follow(self, topic_ids: Mapping[str, str], inherited: Mapping[Partition, int]) -> Positions:
        """Load the positions, and return those that were in topics which have since been made anew."""

    def write(self, records: Sequence[Received], reached: Positions | None = None) -> Written:
        """Move each position in the transaction that stores its records."""


@runtime_checkable
class BufferingTarget(PositionedTarget, Protocol):
    """A target whose `write` may only hold the records. Its positions tell what is stored."""

    finish_s: float
    """How long a sink that is stopping waits for `flush`."""

    def flush(self) -> Written: ...


def job_number(job_id: str, largest: int) -> int | None:
    """Return an id such as `5150` or `5150.server` as a number, for tables that hold nothing else."""
    match = _NUMBERED_JOB.fullmatch(job_id)
    return int(match[1]) if match and int(match[1]) <= largest else None
