"""The rows in the lines of `sacct -P`, where users' text may hold line breaks, and so imitate rows."""

import csv
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.slurm.sacct_columns import ID_COLUMNS, RowShape

_MAX_LINES_PER_ROW = 200
_WINDOW_LINES = 4000
_CURE = "Save it again with `sacct --json`, or with a secret `--delimiter`"


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]
    quoted: bool


class Table:
    def __init__(self, header: Header, lines: Iterator[str]) -> None:
        self._header = header
        self._columns = RowShape(header.columns, header.delimiter)
        self._unread = lines
        self._lines: list[str] = []
        """A window on the file that reaches at least one row's most lines beyond the row being read."""
        self._width = len(header.columns)
        self._free = self._columns.free
        self._id_column = next(number for number, column in enumerate(header.columns) if column in ID_COLUMNS)

    def rows(self, lines_above: int) -> Iterator[tuple[int, list[str]] | BadRow]:
        """Give each row with its first line's number. One that cannot be made to fit is given as it is.

        Raise SchedulerError if a row may be a part of another's text.
        """
        order = _StepOrder() if self._free and not _is_secret(self._header.delimiter) else None
        broken_at = last_row_at = 0
        for line, cells, is_whole in self._pieces(lines_above):
            if is_whole is None:
                yield BadRow(line, f"its text imitates other columns, so it can be read in two ways. {_CURE}")
                continue
            if is_whole and order:
                last_row_at = line
                order.add(line, cells[self._id_column].strip())
                if broken_at:
                    raise _forged(line, f"line {broken_at} breaks off in a user's text")
            elif order and last_row_at and self._columns.is_end_of_row(cells):
                raise _forged(last_row_at, f"line {line} is the end of a record that began earlier")
            elif order and self._columns.breaks_off_in_text(cells):
                broken_at = broken_at or line
            yield line, cells
        if order:
            order.check()

    def _pieces(self, lines_above: int) -> Iterator[tuple[int, list[str], bool | None]]:
        """Give a line's number, its cells, and whether they are a whole row, which is None if they are two."""
        is_last = False
        while not is_last:
            self._lines += (more := list(itertools.islice(self._unread, _WINDOW_LINES)))
            is_last = len(more) < _WINDOW_LINES
            start, stop = 0, len(self._lines) - (0 if is_last else _MAX_LINES_PER_ROW + 1)
            while start < stop:
                cells, used, is_whole = self._row_at(start)
                is_header = [cell.strip().lower() for cell in cells[:2]] == self._header.columns[:2]
                if any(cell.strip() for cell in cells) and not is_header:
                    yield lines_above + start + 1, cells, is_whole
                start += used
            del self._lines[:start]
            lines_above += start

    def _row_at(self, start: int) -> tuple[list[str], int, bool | None]:
        if self._header.quoted and (row := self._quoted_row_at(start)):
            return *row, True
        cells = self._lines[start].split(self._header.delimiter)
        if len(cells) == self._width and self._width - 1 not in self._free:
            return cells, 1, True
        used = 1
        joined = cells
        while (fitted := self._columns.fit(joined)) is None:
            if not self._may_continue(joined, start + used) or used == _MAX_LINES_PER_ROW:
                return cells, 1, len(cells) == self._width
            first, *rest = self._lines[start + used].split(self._header.delimiter)
            joined = [*joined[:-1], f"{joined[-1]}\n{first}", *rest]
            used += 1
        return *self._with_last_lines(fitted, start, used), None if self._columns.fits_two_ways(joined) else True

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
        return self._columns.fit(self._lines[following].split(self._header.delimiter)) is None

    def _with_last_lines(self, cells: list[str], start: int, used: int) -> tuple[list[str], int]:
        """Lines without a delimiter belong to free text in a job's last column."""
        if self._width - 1 in self._free and "." not in cells[self._id_column]:
            for line in self._lines[start + used : start + _MAX_LINES_PER_ROW]:
                if self._header.delimiter in line or not line.strip():
                    break
                cells[-1] += "\n" + line
                used += 1
        return cells, used


def _is_secret(delimiter: str) -> bool:
    return any(map(str.isalnum, delimiter))


def _forged(line: int, sign: str) -> SchedulerError:
    return SchedulerError(f"{sign}, so line {line} may be a user's text that only looks like a row. {_CURE}")


class _StepOrder:
    """sacct prints a job's steps right after it. Rows in between are that job's text, unless the file was sorted."""

    def __init__(self) -> None:
        self._jobs: dict[str, int] = {}
        """The jobs since the last step, each with the line of the row after it."""
        self._last = ""
        self._is_sorted = False
        self._suspect: tuple[int, str] | None = None

    def add(self, line: int, shown_id: str) -> None:
        job_id, is_step, _ = shown_id.partition(".")
        if self._last in self._jobs and not self._jobs[self._last]:
            self._jobs[self._last] = line
        if not is_step:
            self._jobs[job_id] = 0
            if len(self._jobs) > _MAX_LINES_PER_ROW:
                del self._jobs[next(iter(self._jobs))]
        elif job_id != self._last and job_id in self._jobs:
            self._suspect = self._suspect or (self._jobs[job_id], job_id)
        elif job_id != self._last:
            self._is_sorted = True
        if is_step:
            self._jobs.clear()
        self._last = job_id

    def check(self) -> None:
        if self._suspect and not self._is_sorted:
            line, job_id = self._suspect
            raise _forged(line, f"other jobs lie between job {job_id[:40]} and its steps")
