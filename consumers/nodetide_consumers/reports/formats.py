"""A report as a table, CSV, JSON or Parquet."""

import csv
import io
from collections.abc import Callable
from typing import Any

import orjson
from rich import box
from rich.table import Table
from rich.text import Text

from nodetide_consumers.reports.parquet import import_pyarrow
from nodetide_consumers.reports.usage import FIGURES, Report, ReportRow
from nodetide_consumers.wording import duration, percent, printable

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")

_TABLE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "jobs": ("Jobs", "{:,}".format),
    "core_hours": ("Core-hours", "{:,.2f}".format),
    "cpu_hours_used": ("CPU-h used", "{:,.2f}".format),
    "gpu_hours": ("GPU-hours", "{:,.2f}".format),
    "wait_mean_s": ("Mean wait", duration),
    "cpu_efficiency": ("CPU eff.", percent),
    "mem_efficiency": ("Mem. eff.", percent),
    "wasted_core_hours": ("Wasted core-h", "{:,.2f}".format),
    "cost": ("Cost", "{:,.2f}".format),
    "unpriced_hours": ("Unpriced h", "{:,.2f}".format),
}
_SHOWN_ONLY_IF_USED = ("gpu_hours", "wasted_core_hours", "cost", "unpriced_hours")


def as_table(report: Report, total: ReportRow) -> Table:
    shown = [name for name in _TABLE_COLUMNS if name not in _SHOWN_ONLY_IF_USED or total.get(name)]

    def cell(row: ReportRow, name: str) -> str:
        return _TABLE_COLUMNS[name][1](row[name]) if name in row else "-"

    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, collapse_padding=True, show_footer=True)
    for key in report.keys:
        table.add_column("QOS" if key == "qos" else key.title(), "Total" * (key == report.keys[0]), overflow="fold")
    for name in shown:
        table.add_column(_TABLE_COLUMNS[name][0], cell(total, name), justify="right", overflow="fold")
    for row in report.rows:
        names = (Text(printable(str(row.get(key, "-")))) for key in report.keys)
        table.add_row(*names, *(cell(row, name) for name in shown))
    return table


def as_csv(report: Report) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*report.keys, *FIGURES])
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in report.rows)
    return text.getvalue().encode()


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_json(report: Report) -> bytes:
    return orjson.dumps(report.rows, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def as_parquet(report: Report) -> bytes:
    arrow = import_pyarrow()
    figures = [(name, arrow.int64() if name.startswith("jobs") else arrow.float64()) for name in FIGURES]
    schema = arrow.schema([(key, arrow.string()) for key in report.keys] + figures)
    file = io.BytesIO()
    arrow.parquet.write_table(arrow.Table.from_pylist(report.rows, schema), file)
    return file.getvalue()


FILE_FORMATS = {"csv": as_csv, "json": as_json, "parquet": as_parquet}
