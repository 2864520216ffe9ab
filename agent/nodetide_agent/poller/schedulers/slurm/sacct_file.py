"""Saved output of `sacct -P`, whose names and comments may hold the delimiter and line breaks, unquoted."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import tzinfo
from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import convert_each
from nodetide_agent.poller.schedulers.common.spill import Spill
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow, ClusterNamed, SavedRecord, lines_of
from nodetide_agent.poller.schedulers.slurm.fields import SlurmFields
from nodetide_agent.poller.schedulers.slurm.sacct_rows import RunCollector

_HEADER_WITHIN_LINES = 20
_MAX_LINES_PER_ROW = 200
_WINDOW_LINES = 4000
_MAX_EXTRA_DELIMITERS = 500
_SPREADSHEET_DELIMITERS = (",", ";", "\t")
_ID_COLUMNS = ("jobid", "jobidraw")
_ID_NUMBERS = re.compile(r"\s*(\d{1,18})(?:[_+](\d{1,18}))?")
_IDS_TOGETHER, _GROUPS = 1024, 4093
_FREE_TEXT = frozenset(
    {"jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir", "extra"}
    | {"stdout", "stderr", "stdin", "container", "wckey"}
)
_NUMBER = re.compile(r"[\d.]*[KMG]?")
_TIME = re.compile(r"(?:\d[\d\s:./TZ+-]*|Unknown|None)?")
_DURATION = re.compile(r"(?:[\d-]+:[\d:.]+|UNLIMITED|Partition_Limit|INVALID)?")
_TRES = re.compile(r"(?:\S+=\S*)?")
_WORD = re.compile(r"\S*")
# What the fixed columns look like, which shows where the free text between them ends.
_SHAPES = {
    **dict.fromkeys(_ID_COLUMNS, re.compile(r"\d\S*")),
    "state": re.compile(r"[A-Z_]{4,}(?: by \d+)?\+?"),
    **dict.fromkeys(("exitcode", "derivedexitcode"), re.compile(r"(?:\d+:\d+)?")),
    **dict.fromkeys(("submit", "eligible", "start", "end"), _TIME),
    **dict.fromkeys(("elapsed", "suspended", "timelimit", "totalcpu", "cputime", "usercpu", "systemcpu"), _DURATION),
    **dict.fromkeys(("alloctres", "reqtres", "tresusageintot", "tresusageinmax"), _TRES),
    **dict.fromkeys(("uid", "gid", "alloccpus", "ncpus", "reqcpus", "nnodes", "allocnodes", "ntasks"), _NUMBER),
    **dict.fromkeys(("elapsedraw", "cputimeraw", "dbindex", "consumedenergyraw", "maxrss", "averss"), _NUMBER),
    **dict.fromkeys(("user", "cluster", "partition", "qos"), _WORD),
}


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]
    quoted: bool


def _find_header(lines: Sequence[str]) -> _Header | None:
    """Look past a title, or the command that a user pasted above the output."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        bare = line.replace('"', "").strip(" ")
        if not (gap := re.search(r"[^\w ][^\w ]*", bare)):
            continue
        delimiter = gap[0][0] if len(set(gap[0])) == 1 else gap[0]
        columns = [column.strip().lower() for column in bare.split(delimiter)]
        if all(column.isidentifier() or not column for column in columns) and _is_sacct(columns):
            return _Header(number, delimiter, columns, delimiter in _SPREADSHEET_DELIMITERS or '"' in line)
    return None


def _is_sacct(columns: list[str]) -> bool:
    return any(column in columns for column in _ID_COLUMNS) and len(set(columns) & (_SHAPES.keys() | {"jobname"})) > 1


def recognise(head: str) -> bool:
    header = _find_header(head.split("\n", _HEADER_WITHIN_LINES))
    # LSF's bjobs has a JOBID column too.
    return header is not None and "stat" not in header.columns


def read(pieces: Iterable[str], zone: tzinfo | None = None) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    lines = itertools.dropwhile(lambda pair: not pair[1].strip(), enumerate(lines_of(pieces)))
    top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    header = _find_header([line for _, line in top])
    if header is None or "state" not in header.columns:
        raise SchedulerError("it has no State column: add State to sacct's --format")
    below = (line for _, line in itertools.chain(top[header.line + 1 :], lines))
    id_columns = [header.columns.index(name) for name in reversed(_ID_COLUMNS) if name in header.columns]
    # A job's rows may be far apart, as in a file that was sorted or joined from several. So all are set aside first.
    with closing(Spill[tuple[int, list[str]]]()) as spill:
        for line, cells in _Table(header, below).rows(top[header.line][0] + 1):
            job_id = next((cells[column] for column in id_columns if column < len(cells) and cells[column]), "")
            spill.add(_group_of(job_id), (line, cells))
        for rows in spill.groups():
            yield from _runs_in(rows, header.columns, zone)


def _group_of(job_id: str) -> int:
    """Put a job's rows in one group. Near ids go together, since a database stores them faster in order."""
    found = _ID_NUMBERS.match(job_id)
    return (int(found[1]) + int(found[2] or 0)) // _IDS_TOGETHER % _GROUPS if found else 0


def _runs_in(
    rows: Iterable[tuple[int, list[str]]], columns: list[str], zone: tzinfo | None
) -> Iterator[SavedRecord | BadRow | ClusterNamed]:
    collector = RunCollector(zone)
    taken = convert_each(rows, lambda cells: collector.add(_fields(columns, cells)))
    yield from (item for item in taken if isinstance(item, BadRow))
    for cluster, job in collector.finish():
        yield ClusterNamed(cluster)
        yield job


def _fields(columns: list[str], cells: list[str]) -> SlurmFields:
    if len(cells) != len(columns):
        raise ValueError(f"the row has {len(cells)} fields, and the header has {len(columns)}")
    pairs = zip(columns, cells, strict=True)
    # The first of two columns with one name wins.
    return SlurmFields(reversed([(name, cell if name in _FREE_TEXT else cell.strip()) for name, cell in pairs]))


class _Table:
    def __init__(self, header: _Header, lines: Iterator[str]) -> None:
        self._header = header
        self._unread = lines
        self._lines: list[str] = []
        """A window on the file that reaches at least one row's most lines beyond the row being read."""
        self._width = len(header.columns)
        self._free = [number for number, column in enumerate(header.columns) if column in _FREE_TEXT]
        self._id_column = next(number for number, column in enumerate(header.columns) if column in _ID_COLUMNS)

    def rows(self, lines_above: int) -> Iterator[tuple[int, list[str]]]:
        """Give each row with its first line's number. One that cannot be made to fit is given as it is."""
        is_last = False
        while not is_last:
            self._lines += (more := list(itertools.islice(self._unread, _WINDOW_LINES)))
            is_last = len(more) < _WINDOW_LINES
            start, stop = 0, len(self._lines) - (0 if is_last else _MAX_LINES_PER_ROW + 1)
            while start < stop:
                cells, used = self._row_at(start)
                is_header = [cell.strip().lower() for cell in cells[:2]] == self._header.columns[:2]
                if any(cell.strip() for cell in cells) and not is_header:
                    yield lines_above + start + 1, cells
                start += used
            del self._lines[:start]
            lines_above += start

    def _row_at(self, start: int) -> tuple[list[str], int]:
        if self._header.quoted and (row := self._quoted_row_at(start)):
            return row
        cells = self._lines[start].split(self._header.delimiter)
        if len(cells) == self._width and self._width - 1 not in self._free:
            return cells, 1
        used = 1
        joined = cells
        while (fitted := self._fit(joined)) is None:
            if not self._may_continue(joined, start + used) or used == _MAX_LINES_PER_ROW:
                return cells, 1
            first, *rest = self._lines[start + used].split(self._header.delimiter)
            joined = [*joined[:-1], f"{joined[-1]}\n{first}", *rest]
            used += 1
        return self._with_last_lines(fitted, start, used)

    def _quoted_row_at(self, start: int) -> tuple[list[str], int] | None:
        """Read a row as a spreadsheet writes it."""
        if len(self._header.delimiter) != 1 or '"' not in self._lines[start]:
            return None
        lines = (self._lines[number] + "\n" for number in range(start, len(self._lines))[:_MAX_LINES_PER_ROW])
        reader = csv.reader(lines, delimiter=self._header.delimiter, strict=True, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None
        return (cells, reader.line_num) if len(cells) == self._width else None

    def _may_continue(self, cells: list[str], following: int) -> bool:
        """A row goes on only if it broke off in free text, and the next line is no row of its own."""
        if following >= len(self._lines) or not self._free or len(cells) <= self._free[0] or not "".join(cells).strip():
            return False
        return self._fit(self._lines[following].split(self._header.delimiter)) is None

    def _with_last_lines(self, cells: list[str], start: int, used: int) -> tuple[list[str], int]:
        """Lines without a delimiter belong to free text in a job's last column."""
        if self._width - 1 in self._free and "." not in cells[self._id_column]:
            for line in self._lines[start + used : start + _MAX_LINES_PER_ROW]:
                if self._header.delimiter in line or not line.strip():
                    break
                cells[-1] += "\n" + line
                used += 1
        return cells, used

    def _fit(self, cells: list[str]) -> list[str] | None:
        """Give extra delimiters to free text, so that every fixed column looks as it should."""
        extra = len(cells) - self._width
        if not 0 <= extra <= _MAX_EXTRA_DELIMITERS:
            return None
        # By the extra delimiters used so far, the row up to the current column.
        partial: dict[int, list[str]] = {0: []}
        for number, column in enumerate(self._header.columns):
            if column in _FREE_TEXT:
                partial = self._with_free_text(partial, cells[number : number + extra + 1], column == "jobname")
            else:
                shape = _SHAPES.get(column)
                partial = {
                    used: [*row, cell]
                    for used, row in partial.items()
                    if "\n" not in (cell := cells[number + used]) and (not shape or shape.fullmatch(cell.strip()))
                }
            if not partial:
                return None
        return partial.get(extra)

    def _with_free_text(self, partial: dict[int, list[str]], cells: list[str], greedy: bool) -> dict[int, list[str]]:
        """Where the fixed columns leave it open, the job's name gets the delimiters."""
        grown = {}
        for used in range(min(partial), len(cells)):
            before = min(partial) if greedy else max(earlier for earlier in partial if earlier <= used)
            grown[used] = [*partial[before], self._header.delimiter.join(cells[before : used + 1])]
        return grown
