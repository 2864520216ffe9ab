"""Reading a file of scheduler output, whichever kind it is."""

import codecs
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import tzinfo

from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.common.spill import Spill
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import (
    HEAD_CHARACTERS,
    BadRow,
    ClusterNamed,
    SavedFormat,
    SavedRecord,
    StreamedFormat,
)
from nodetide_agent.poller.schedulers.garbled_names import GarbledNames
from nodetide_agent.poller.schedulers.losses import Losses, LostValues, counting
from nodetide_agent.poller.schedulers.registry import SAVED_FORMATS
from nodetide_agent.poller.schedulers.slurm.saved import is_sacct_table
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError

_GZIP_MAGIC = b"\x1f\x8b"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_DOCUMENT_START = re.compile(r"\n(?=[{\[<])")
_PIECE_CHARACTERS = 4 * HEAD_CHARACTERS
_RECORDS_AT_ONCE = 1000
_BAD_ROWS_KEPT = 10_000


@dataclass
class SavedFile:
    """What a file holds. A large one keeps its records in a temporary file until it is closed."""

    scheduler: str
    description: str
    clusters: set[str] = field(default_factory=set)
    """The clusters that the file names."""
    record_count: int = 0
    bad_row_count: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    """The first of them to be found, if they are very many."""
    lost_values: dict[str, LostValues] = field(default_factory=dict)
    """By field, the values that could not be read in records that could."""
    _batches: Spill[list[SavedRecord]] = field(default_factory=Spill, compare=False)

    def __iter__(self) -> Iterator[SavedRecord]:
        return (record for group in self._batches.groups() for batch in group for record in batch)

    @property
    def records(self) -> list[SavedRecord]:
        return list(self)

    def close(self) -> None:
        self._batches.close()

    def add(self, items: Iterable[SavedRecord | BadRow | ClusterNamed], losses: Losses) -> None:
        records = []
        for item in items:
            if isinstance(item, BadRow):
                losses.skipped.append(item)
            elif not isinstance(item, ClusterNamed):
                records.append(item)
            elif item.name:
                self.clusters.add(item.name)
        records = [record for _, alike in itertools.groupby(records, type) for record in within_bounds(list(alike))]
        self._batches.add(0, records)
        self.record_count += len(records)
        self.bad_row_count += len(losses.skipped)
        self.bad_rows += losses.skipped[: _BAD_ROWS_KEPT - len(self.bad_rows)]
        losses.skipped.clear()

    @property
    def complaints(self) -> list[str]:
        """Say what was left out, and from which line: first the values of each field, and then each whole row."""
        said = [
            (lost.line, f"in {name}, {lost.reason}. {_left_out(lost.number)}")
            for name, lost in self.lost_values.items()
        ]
        said = sorted(said) + sorted((row.line, row.reason) for row in self.bad_rows)
        return [f"line {line}: {reason}" if line else reason for line, reason in said]


def _left_out(values: int) -> str:
    return "That value is left out" if values == 1 else f"It and {values - 1:,} more of that field are left out"


def read_saved(
    path: str | os.PathLike[str],
    timezone: str | None = None,
    *,
    encoding: str | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> SavedFile:
    """Recognise and read a file (`-` is standard input), or raise NodetideError.

    `timezone`, such as `Europe/Oslo`, is that of times written without one. The default is this machine's.
    `progress` is told how many of the file's bytes have been read, unless it is a pipe.
    """
    zone = find_zone(timezone) if timezone else None
    garbled = GarbledNames(encoding or "UTF-8")
    with closing(_read_pieces(path, encoding, progress)) as text, ExitStack() as on_failure, counting() as losses:
        pieces = map(garbled.note, text)
        first = next(pieces, "")
        saved_format = _recognise(path, first)
        saved = on_failure.enter_context(closing(SavedFile(saved_format.scheduler, saved_format.description)))
        try:
            items = map(garbled.check, _read_items(saved_format, itertools.chain([first], pieces), zone))
            while batch := list(itertools.islice(items, _RECORDS_AT_ONCE)):
                saved.add(batch, losses)
            saved.add((), losses)
        except (SchedulerError, ValueError) as error:
            raise NodetideError(f"{path} ({saved_format.description}): {error}") from None
        on_failure.pop_all()
    saved.lost_values = losses.values
    return saved


def _read_items(
    saved_format: SavedFormat | StreamedFormat, pieces: Iterable[str], zone: tzinfo | None
) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    if saved_format.is_listing:
        pieces = map(_as_printed, pieces)
    if isinstance(saved_format, StreamedFormat):
        return iter(saved_format.read(pieces, zone))
    return iter(saved_format.read("".join(pieces), zone))


def _read_pieces(
    path: str | os.PathLike[str], encoding: str | None, progress: Callable[[int], None]
) -> Generator[str, None, None]:
    """Each piece ends with a line unless that is very long, so that no colour code is cut in two."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MAGIC) else file
            with io.TextIOWrapper(data, encoding=_codec(encoding), errors="replace") as text:
                while piece := text.read(_PIECE_CHARACTERS):
                    yield piece + text.readline(_PIECE_CHARACTERS)
                    if file.seekable():
                        progress(file.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise NodetideError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise NodetideError(f"cannot read {path}: {error.strerror}") from None
    except (LookupError, UnicodeError) as error:
        raise NodetideError(f"cannot read {path} with --encoding {encoding}: {error}") from None


def _codec(encoding: str | None) -> str:
    """UTF-8 may start with a byte order mark."""
    return "utf-8-sig" if encoding is None or codecs.lookup(encoding).name == "utf-8" else encoding


def _as_printed(text: str) -> str:
    """Undo the colours that a terminal's log adds, and the no-break spaces of a mail or a web page."""
    return _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ")


def _recognise(path: str | os.PathLike[str], text: str) -> SavedFormat | StreamedFormat:
    head = text[: 2 * HEAD_CHARACTERS].lstrip()[:HEAD_CHARACTERS]
    if not head:
        raise NodetideError(f"{path} is empty")
    for saved_format in SAVED_FORMATS:
        if saved_format.recognise(_as_printed(head) if saved_format.is_listing else head):
            return saved_format
    if "\0" in head:
        raise NodetideError(
            f"{path} is not UTF-8 text (it may be UTF-16, a spreadsheet or an archive): save it as UTF-8,"
            " or give --encoding"
        )
    if is_sacct_table(head):
        raise NodetideError(f"{path} is sacct's table, which cuts long values short: save it with `sacct -P`")
    if (start := _DOCUMENT_START.search(head)) and any(each.recognise(head[start.end() :]) for each in SAVED_FORMATS):
        line = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
        said = head.partition("\n")[0][:200]
        raise NodetideError(
            f"{path}, line {line}: {said!r} is above the JSON or XML. If the output is whole all the same, remove that"
        )
    known = "".join(f"\n  {each.scheduler}: {each.description}" for each in SAVED_FORMATS)
    raise NodetideError(f"{path} is not in a recognised format. These are:{known}")
