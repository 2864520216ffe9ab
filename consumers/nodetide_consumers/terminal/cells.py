"""Values as terminal text. Unknown is a dash, never zero."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from nodetide_consumers.wording import printable
from nodetide_schemas.findings import Finding

UNKNOWN = "-"
_SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow", "info": "dim"}
_GAP = 2
_LEAST_FLEXIBLE_WIDTH = 12


def plain(text: str | None, style: str = "") -> Text:
    """Make text that neither the terminal nor rich can take for an instruction."""
    return Text(UNKNOWN if text is None else printable(text), style)


def known(write: Callable[[float], str], value: float | None) -> str:
    return UNKNOWN if value is None else write(value)


def local_time(time_ms: int | None) -> str | None:
    """The year is left out while it is this one."""
    if time_ms is None:
        return None
    moment = time.localtime(time_ms / 1000)
    return time.strftime("%b %d %H:%M:%S" if moment.tm_year == time.localtime().tm_year else "%Y-%m-%d %H:%M", moment)


def bar(used: float | None, allocated: float | None = None, width: int = 20) -> Text:
    """Draw shares of a whole. The parts differ in shape, so they need no colour."""
    filled, held = (round(min(1, share or 0) * width) for share in (used, allocated))
    held = max(held, filled)
    return Text.assemble(("█" * filled, "cyan"), ("▒" * (held - filled), "cyan dim"), ("·" * (width - held), "dim"))


def severity(finding: Finding) -> Text:
    if finding.resolved or finding.silenced:
        return Text("resolved" if finding.resolved else "silenced", "dim")
    return Text(finding.severity, _SEVERITY_STYLES[finding.severity])


class TableColumn(NamedTuple):
    title: str
    field: str
    """What it is sorted by."""
    cell: Callable[[Any, int], str | Text | None]
    """Writes a record's cell, given the present time."""
    is_number: bool = False
    drop: int = 0
    """On a narrow screen, the columns with the highest number go first. 0 stays."""
    is_flexible: bool = False
    """It is cut short to fit."""


def number(title: str, field: str, write: Callable[[float], str], drop: int = 0) -> TableColumn:
    return TableColumn(title, field, lambda record, _: known(write, getattr(record, field)), True, drop)


def table(columns: Sequence[TableColumn], records: Sequence[Any], now: int, width: int, sort: str = "") -> Segments:
    """Lay out one line a record. rich's own Table would take minutes over a large cluster's jobs."""
    arrows = {sort: "↑", sort[1:]: "↓"} if sort.startswith("-") else {sort: "↑"}
    cells = {
        column: [Segment(column.title + arrows.get(column.field, ""), Style(bold=True))]
        + [_as_segment(column.cell(record, now)) for record in records]
        for column in columns
    }
    needs = {column: max(cell.cell_length for cell in cells[column]) for column in columns}
    widths = _fit(needs, width, kept=sort.removeprefix("-"))
    segments = []
    for row in zip(*(cells[column] for column in widths), strict=True):
        gap = 0
        for cell, (column, room) in zip(row, widths.items(), strict=True):
            text = cell.text if cell.cell_length <= room else set_cell_size(cell.text, room - 1) + "…"
            spare = room - cell_len(text)
            before, after = (spare, 0) if column.is_number else (0, spare)
            if text:
                segments.append(Segment(" " * (gap + before) + text, cell.style))
            gap = (after if text else gap + room) + _GAP
        segments.append(Segment.line())
    return Segments(segments)


def _fit(needs: dict[TableColumn, int], width: int, kept: str) -> dict[TableColumn, int]:
    """Return the columns that fit, with their widths. That of the field `kept` always stays."""
    widths = {
        column: min(need, _LEAST_FLEXIBLE_WIDTH) if column.is_flexible else need for column, need in needs.items()
    }

    def spare() -> int:
        return width + _GAP - sum(each + _GAP for each in widths.values())

    for column in sorted(needs, key=lambda column: -column.drop):
        if column.drop and column.field != kept and spare() < 0:
            del widths[column]
    for column in sorted(widths, key=needs.__getitem__):
        widths[column] = min(needs[column], widths[column] + max(0, spare()))
    return widths


def _as_segment(cell: str | Text | None) -> Segment:
    if isinstance(cell, Text):
        return Segment(cell.plain, Style.parse(str(cell.style or "none")))
    return Segment(UNKNOWN if cell is None else printable(cell))
