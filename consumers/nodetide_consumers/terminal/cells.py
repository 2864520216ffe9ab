"""Values as terminal text. Unknown is a dash, never zero."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.table import Table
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


def bar(used: float | None, allocated: float | None = None, width: int = 20) -> Text:
    """Draw shares of a whole. The parts differ in shape, so they need no colour."""
    filled, held = (round(min(1, share or 0) * width) for share in (used, allocated))
    held = max(held, filled)
    return Text.assemble(("█" * filled, "cyan"), ("▒" * (held - filled), "cyan dim"), ("·" * (width - held), "dim"))


def severity(finding: Finding) -> Text:
    return Text("resolved", "dim") if finding.resolved else Text(finding.severity, _SEVERITY_STYLES[finding.severity])


class Column(NamedTuple):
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


def number(title: str, field: str, write: Callable[[float], str], drop: int = 0) -> Column:
    return Column(title, field, lambda record, _: known(write, getattr(record, field)), True, drop)


def table(columns: Sequence[Column], records: Sequence[Any], now: int, width: int, sort: str = "") -> Table:
    """Lay out one line a record, with as many columns as fit. The sorted column always stays."""
    titles = {each: each.title + {each.field: "↑", f"-{each.field}": "↓"}.get(sort, "") for each in columns}
    cells = {each: [_as_text(each.cell(record, now)) for record in records] for each in columns}
    widths = {each: max([len(titles[each]), *(cell.cell_len for cell in cells[each])]) for each in columns}
    shown = list(columns)

    def spare(least: bool) -> int:
        needs = (min(widths[c], _LEAST_FLEXIBLE_WIDTH) if least and c.is_flexible else widths[c] for c in shown)
        return width + _GAP - sum(need + _GAP for need in needs)

    for column in sorted(columns, key=lambda each: -each.drop):
        if column.drop and column.field != sort.removeprefix("-") and spare(least=True) < 0:
            shown.remove(column)
    for column in sorted((each for each in shown if each.is_flexible), key=lambda each: -widths[each]):
        widths[column] = max(min(widths[column], _LEAST_FLEXIBLE_WIDTH), widths[column] + min(0, spare(least=False)))
    laid_out = Table(box=None, pad_edge=False, header_style="bold")
    for each in shown:
        laid_out.add_column(
            titles[each], justify="right" if each.is_number else "left", width=widths[each], no_wrap=True
        )
    for row in zip(*(cells[each] for each in shown), strict=True):
        laid_out.add_row(*row)
    return laid_out


def _as_text(cell: str | Text | None) -> Text:
    return cell if isinstance(cell, Text) else plain(cell)
