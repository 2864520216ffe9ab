"""Reading a file of scheduler output, whichever kind it is."""

import gzip
import io
import os
import re
import sys
import zlib
from dataclasses import dataclass, field
from itertools import groupby

from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import HEAD_CHARACTERS, BadRow, ClusterNamed, SavedFormat, SavedRecord
from nodetide_agent.poller.schedulers.losses import LostValues, counting
from nodetide_agent.poller.schedulers.registry import SAVED_FORMATS
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError

_GZIP_MAGIC = b"\x1f\x8b"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


@dataclass
class SavedFile:
    """What a file holds."""

    scheduler: str
    description: str
    by_cluster: dict[str | None, list[SavedRecord]] = field(default_factory=dict)
    """The records, by the cluster that the file names for them, or under None if it names none."""
    bad_rows: list[BadRow] = field(default_factory=list)
    lost_values: dict[str, LostValues] = field(default_factory=dict)
    """By field, the values that could not be read in records that could."""

    @property
    def records(self) -> list[SavedRecord]:
        return [record for records in self.by_cluster.values() for record in records]

    @property
    def complaints(self) -> list[str]:
        """Say what was left out, and from which line: first the values of each field, and then each whole row."""
        said = [
            (lost.line, f"in {name}, {lost.reason}. {_left_out(lost.number)}")
            for name, lost in self.lost_values.items()
        ]
        said = sorted(said) + sorted((row.line, row.reason) for row in self.bad_rows)
        return [f"line {line}: {reason}" if line else reason for line, reason in said]

    @property
    def clusters(self) -> list[str]:
        """The clusters that the file names."""
        return [cluster for cluster in self.by_cluster if cluster is not None]


def _left_out(values: int) -> str:
    return "That value is left out" if values == 1 else f"It and {values - 1:,} more of that field are left out"


def read_saved(path: str | os.PathLike[str], timezone: str | None = None) -> SavedFile:
    """Recognise and read a file (`-` is standard input), or raise NodetideError.

    `timezone`, such as `Europe/Oslo`, is that of times written without one. The default is this machine's.
    """
    zone = find_zone(timezone) if timezone else None
    text = _read_text(path)
    saved_format = _recognise(path, text)
    if saved_format.is_listing:
        text = _as_printed(text)
    saved = SavedFile(saved_format.scheduler, saved_format.description)
    cluster = None
    try:
        with counting() as losses:
            for item in saved_format.read(text, zone):
                if isinstance(item, BadRow):
                    saved.bad_rows.append(item)
                elif isinstance(item, ClusterNamed):
                    cluster = item.name or None
                else:
                    saved.by_cluster.setdefault(cluster, []).append(item)
            saved.by_cluster = {name: _checked(records) for name, records in saved.by_cluster.items()}
    except (SchedulerError, ValueError) as error:
        raise NodetideError(f"{path} ({saved_format.description}): {error}") from None
    saved.bad_rows += losses.skipped
    saved.lost_values = losses.values
    return saved


def _checked(records: list[SavedRecord]) -> list[SavedRecord]:
    return [record for _, alike in groupby(records, type) for record in within_bounds(list(alike))]


def _read_text(path: str | os.PathLike[str]) -> str:
    try:
        if path == "-":
            data = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                data = file.read()
        if data.startswith(_GZIP_MAGIC):
            data = gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise NodetideError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise NodetideError(f"cannot read {path}: {error.strerror}") from None
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace").read()


def _as_printed(text: str) -> str:
    """Undo the colours that a terminal's log adds, and the no-break spaces of a mail or a web page."""
    return _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ")


def _recognise(path: str | os.PathLike[str], text: str) -> SavedFormat:
    head = text[: 2 * HEAD_CHARACTERS].lstrip()[:HEAD_CHARACTERS]
    if not head:
        raise NodetideError(f"{path} is empty")
    for saved_format in SAVED_FORMATS:
        if saved_format.recognise(_as_printed(head) if saved_format.is_listing else head):
            return saved_format
    if "\0" in head:
        raise NodetideError(
            f"{path} is not UTF-8 text (it may be UTF-16, a spreadsheet or an archive): save it as UTF-8"
        )
    known = "".join(f"\n  {each.scheduler}: {each.description}" for each in SAVED_FORMATS)
    raise NodetideError(f"{path} is not in a recognised format. These are:{known}")
