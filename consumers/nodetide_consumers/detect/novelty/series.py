"""Read one series from CSV text."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from math import isfinite, nan

from nodetide_schemas.errors import NodetideError

TIME_COLUMNS = ("timestamp", "time", "ts", "datetime", "date")
UNKNOWN_VALUES = frozenset({"", "na", "n/a", "#n/a", "null", "none", "-"})
MILLISECONDS_FROM = 1e11
"""As seconds this is the year 5138, so a larger number is taken for milliseconds."""


class SeriesError(NodetideError):
    """The text is not a readable series; the message says where and why."""


@dataclass(frozen=True, slots=True)
class Point:
    line: int
    timestamp: str
    """As written in the file."""
    seconds: float
    value: float
    """NaN where the file has none."""


def read_series(
    lines: Iterable[str], column: str | None = None, *, time_format: str | None = None, decimal_comma: bool = False
) -> Iterator[Point]:
    """Yield a point for each row under the header, as the rows arrive. Titles and empty rows are passed over."""
    lines = iter(lines)
    header_line, header, delimiter = _find_header(lines)
    rows = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=True)
    names = [name.strip() for name in next(rows)]
    time_at, value_at = _choose_columns(names, column)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == names:
                continue
            if len(cells) <= max(time_at, value_at) or any(cells[len(names) :]):
                raise SeriesError(f"found {len(cells)} fields where the header has {len(names)}")
            timestamp = cells[time_at]
            seconds, value = _parse_time(timestamp, time_format), _parse_value(cells[value_at], decimal_comma)
            yield Point(header_line + rows.line_num - 1, timestamp, seconds, value)
    except (SeriesError, csv.Error) as error:
        raise SeriesError(f"line {header_line + rows.line_num - 1}: {error}") from None


def _find_header(lines: Iterator[str]) -> tuple[int, str, str]:
    """Return the number, text and delimiter of the first line that names a time column beside another."""
    for number, line in enumerate(lines, start=1):
        for delimiter in ",;\t|":
            names = [name.strip().strip('"').lower() for name in line.split(delimiter)]
            if sum(map(bool, names)) > 1 and any(name in TIME_COLUMNS for name in names):
                return number, line, delimiter
    raise SeriesError("found no header: start the file with the line 'timestamp,value'")


def _choose_columns(names: list[str], column: str | None) -> tuple[int, int]:
    lowered = [name.lower() for name in names]
    time_at = next((lowered.index(name) for name in TIME_COLUMNS if name in lowered), None)
    if time_at is None:
        raise SeriesError("the header has no 'timestamp' column")
    others = [at for at, name in enumerate(names) if name and at != time_at]
    wanted = "value" if column is None else column
    matches = [at for at in others if lowered[at] == wanted.lower()] or (others if column is None else [])
    if len(matches) != 1:
        choices = ", ".join(repr(names[at]) for at in others)
        raise SeriesError(f"there is not exactly one column {wanted!r}: choose with --column from {choices}")
    return time_at, matches[0]


def _parse_time(text: str, time_format: str | None) -> float:
    if time_format is not None:
        try:
            return _unix_seconds(datetime.strptime(text, time_format))
        except (ValueError, re.error):
            raise SeriesError(f"{text!r} is not a time in the format {time_format!r}") from None
    try:
        number = float(text)
    except ValueError:
        number = nan
    if isfinite(number):
        return number / 1000 if number >= MILLISECONDS_FROM else number
    try:
        return _unix_seconds(datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text)))
    except ValueError:
        raise SeriesError(
            f"{text!r} is neither Unix time nor like 2026-03-31 14:05:00: "
            "describe it with --time-format, such as '%d/%m/%Y %H:%M'"
        ) from None


def _unix_seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _parse_value(text: str, decimal_comma: bool) -> float:
    if text.lower() in UNKNOWN_VALUES:
        return nan
    if decimal_comma and "." in text:
        raise SeriesError(f"{text!r} has a point, but --decimal-comma was given: remove any thousands separators")
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        advice = ": remove thousands separators, or give --decimal-comma" if "," in text else ""
        raise SeriesError(f"{text!r} is not a plain number{advice}") from None
