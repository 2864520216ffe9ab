"""What the reader of one kind of saved file provides."""

from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from typing import NamedTuple

from nodetide_schemas.scheduler import FairShare, Job, Node, Queue, Statistics

SavedRecord = Node | Queue | Job | FairShare | Statistics

HEAD_CHARACTERS = 64 << 10


class BadRow(NamedTuple):
    """A record that could not be read. The rest of the file still is."""

    line: int
    """Where it starts, from 1."""
    reason: str
    id: str | None = None
    """The job's id or the node's name, if that much could be read."""


class ClusterNamed(NamedTuple):
    """The file says that some of its records belong to that cluster."""

    name: str


class SavedFormat(NamedTuple):
    """One kind of scheduler output or accounting log."""

    description: str
    """How users know it, such as `sacct -P, with a header`."""
    scheduler: str
    recognise: Callable[[str], bool]
    """Given the first HEAD_CHARACTERS of the text, less blank space at the start."""
    read: Callable[[str, tzinfo | None], Iterable[SavedRecord | BadRow | ClusterNamed]]
    """Given the whole text, with `\\n` line ends, and the zone of its local times (None is this machine's).

    It raises SchedulerError if the file as a whole cannot be read.
    """
    is_listing: bool = False
    """It prints a name before each value, and its reader passes over lines and words in which it finds none."""


class StreamedFormat(NamedTuple):
    """A SavedFormat that may hold years of accounting, and so is never held whole."""

    description: str
    scheduler: str
    recognise: Callable[[str], bool]
    read: Callable[[Iterable[str], tzinfo | None], Iterable[SavedRecord | BadRow | ClusterNamed]]
    """Given the text in pieces, which may end anywhere."""
    is_listing: bool = False


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    """Give what splitting the whole text at each line break would."""
    rest = ""
    for piece in pieces:
        *whole, rest = (rest + piece).split("\n")
        yield from whole
    yield rest
