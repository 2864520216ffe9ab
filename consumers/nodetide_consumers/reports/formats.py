"""A report as a table, CSV, JSON or Parquet, each made a piece at a time."""

import csv
import io
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import IO, Any

import orjson
from rich import box
from rich.table import Table
from rich.text import Text

from nodetide_consumers.reports.figures import FIGURES, ReportRow
from nodetide_consumers.reports.parquet import import_pyarrow
from nodetide_consumers.reports.usage import Report
from nodetide_consumers.wording import duration, percent, printable

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")

_ROWS_AT_ONCE = 5000

_TABLE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "jobs": ("Jobs", "{:,}".format),
    "core_hours": ("Core-hours", "{:,.2f}".format),
    "cpu_hours_used": ("CPU-h used", "{:,.2f}".format),
    "gpu_hours": ("GPU-hours", "{:,.2f}".format),
    "wait_mean_s": ("Mean wait", duration),
    "wait_p95_s": ("95% within", duration),
    "cpu_efficiency": ("CPU eff.", percent),
    "mem_efficiency": ("Mem. eff.", percent),
    "wasted_core_hours": ("Wasted core-h", "{:,.2f}".format),
    "gpu_efficiency": ("GPU eff.", percent),
    "wasted_gpu_hours": ("Wasted GPU-h", "{:,.2f}".format),
    "energy_kwh": ("kWh", "{:,.1f}".format),
    "co2_kg": ("kg CO2", "{:,.1f}".format),
    "cost": ("Cost", "{:,.2f}".format),
    "unpriced_hours": ("Unpriced h", "{:,.2f}".format),
    "jobs_left_out": ("Left out", "{:,}".format),
}
_ALWAYS_SHOWN = ("jobs", "core_hours", "cpu_hours_used", "wait_mean_s", "cpu_efficiency", "mem_efficiency")


def _batches(report: Report) -> Iterator[list[ReportRow]]:
    return iter(lambda: list(itertools.islice(report.rows, _ROWS_AT_ONCE)), [])


def as_tables(report: Report, total: ReportRow) -> Iterator[Table]:
    """A table's widths depend on all its rows, so a very long report is several tables. The last has the total."""
    for rows, following in itertools.pairwise(itertools.chain(_batches(report), [[]])):
        yield _table(report.keys, rows, total, with_total=not following)


def _table(keys: list[str], rows: list[ReportRow], total: ReportRow, with_total: bool) -> Table:
    shown = [name for name in _TABLE_COLUMNS if name in _ALWAYS_SHOWN or total.get(name)]
    if "gpu_efficiency" not in shown and "wasted_gpu_hours" in shown:  # an efficiency of 0 is worth seeing
        shown.insert(shown.index("wasted_gpu_hours"), "gpu_efficiency")

    def cell(row: ReportRow, name: str) -> str:
        # The wait that a user chose is no fault of the queue's, so people are shown the rest, where that is known.
        value = row.get(f"eligible_{name}", row.get(name))
        return "-" if value is None else _TABLE_COLUMNS[name][1](value)

    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, collapse_padding=True, show_footer=with_total)
    for key in keys:
        table.add_column("QOS" if key == "qos" else key.title(), "Total" * (key == keys[0]), overflow="fold")
    for name in shown:
        table.add_column(_TABLE_COLUMNS[name][0], cell(total, name), justify="right", overflow="fold")
    for row in rows:
        names = (Text(printable(str(row.get(key, "-")))) for key in keys)
        table.add_row(*names, *(cell(row, name) for name in shown))
    return table


def csv_pieces(report: Report) -> Generator[bytes, None, None]:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*report.keys, *FIGURES], extrasaction="ignore")
    writer.writeheader()
    with closing(report.rows):
        for rows in itertools.chain(_batches(report), [[]]):
            writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()


def write_csv(report: Report, file: IO[bytes]) -> None:
    file.writelines(csv_pieces(report))


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_json(report: Report, file: IO[bytes]) -> None:
    before = b"["
    for rows in _batches(report):
        file.write(before + orjson.dumps(rows, option=orjson.OPT_INDENT_2).removeprefix(b"[").removesuffix(b"\n]"))
        before = b","
    file.write(b"[]\n" if before == b"[" else b"\n]\n")


def write_parquet(report: Report, file: IO[bytes]) -> None:
    arrow = import_pyarrow()
    figures = [(name, arrow.int64() if name.startswith("jobs") else arrow.float64()) for name in FIGURES]
    schema = arrow.schema([(key, arrow.string()) for key in report.keys] + figures)
    with arrow.parquet.ParquetWriter(file, schema) as writer:
        for rows in _batches(report):
            writer.write_table(arrow.Table.from_pylist(rows, schema))


FILE_FORMATS = {"csv": write_csv, "json": write_json, "parquet": write_parquet}
