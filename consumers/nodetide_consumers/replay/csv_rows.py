"""Reads a CSV file of job samples, and says where it is wrong."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, BinaryIO

import msgspec
from msgspec import Meta

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.limits import MAX_GPUS_PER_NODE, MAX_NAME_LENGTH, MAX_TEXT_LENGTH
from nodetide_schemas.record import Amount, Name, Share, Text

_GZIP_MAGIC = b"\x1f\x8b"
_DELIMITERS = ",;\t"
_LONGEST_LINE = 100_000
# As seconds this is the year 5138, so a larger time is most likely in milliseconds.
_LATEST_S = 1e11
_GpuNumber = Annotated[float, Meta(ge=0, le=MAX_GPUS_PER_NODE, multiple_of=1)]


class SampleRow(msgspec.Struct, gc=False):
    """A job on one node, or with `gpu_index` one of its GPUs there. Counts are floats, since pandas writes `16.0`."""

    time: Annotated[float, Meta(gt=0, lt=_LATEST_S)]
    node: Name
    job: Name
    user: Name | None = None
    job_name: Text | None = None
    time_limit: Amount | None = None
    cpus_alloc: Amount | None = None
    mem_alloc: Amount | None = None
    gpus_alloc: _GpuNumber | None = None
    cpus_used: Amount | None = None
    mem: Amount | None = None
    gpu_index: _GpuNumber | None = None
    gpu_util: Share | None = None
    gpu_mem: Amount | None = None
    gpu_power_w: Amount | None = None
    gpu_power_limit_w: Amount | None = None


_COLUMNS = SampleRow.__struct_fields__
_REQUIRED = ("time", "node", "job")
_MEASURED = ("cpus_used", "mem", "gpu_util")
_A_NAME = f"a name of at most {MAX_NAME_LENGTH} characters"
_EXPECTED = {
    "time": "a time in Unix seconds",
    "node": _A_NAME,
    "job": _A_NAME,
    "user": _A_NAME,
    "job_name": f"a text of at most {MAX_TEXT_LENGTH:,} characters",
    "gpu_util": "a share from 0 to 1",
    "gpu_index": f"a whole number from 0 to {MAX_GPUS_PER_NODE}",
    "gpus_alloc": f"a whole number from 0 to {MAX_GPUS_PER_NODE}",
}


class _BadLineError(Exception):
    pass


def read_rows(file: BinaryIO, name: str, encoding: str | None = None) -> Iterator[SampleRow]:
    """Yield the rows from the file's start. It must be seekable, and is left open."""
    lines = _Lines(file, encoding)
    try:
        yield from _rows(lines)
    except (_BadLineError, csv.Error) as error:
        raise NodetideError(f"{name}, line {max(1, lines.number)}: {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise NodetideError(f"{name}, line {lines.number + 1}: the gzip file is damaged: {error}") from None
    except UnicodeError as error:
        raise NodetideError(f"{name} is not {encoding} text: {error}") from None
    except LookupError:
        raise NodetideError(f"--encoding {encoding} is not a text encoding") from None


class _Lines:
    def __init__(self, file: BinaryIO, encoding: str | None) -> None:
        self._file, self._encoding = file, encoding or "UTF-8"
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        self._file.seek(0)
        is_gzip = self._file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        self._file.seek(0)
        codec = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        # Bytes that cannot be decoded are let through, so that the error can name their line.
        text = io.TextIOWrapper(gzip.GzipFile(fileobj=self._file) if is_gzip else self._file, codec, "replace")
        try:
            while line := text.readline(_LONGEST_LINE + 1):
                self.number += 1
                if "\ufffd" in line or "\0" in line:
                    raise _BadLineError(f"this is not {self._encoding} text: name its encoding with --encoding")
                if len(line) > _LONGEST_LINE:
                    raise _BadLineError(f"the line is longer than {_LONGEST_LINE:,} characters")
                yield line
        finally:
            if not text.closed:
                text.detach()


def _rows(source: Iterable[str]) -> Iterator[SampleRow]:
    lines = iter(source)
    first = next((line for line in lines if line.strip()), "")
    delimiter = max(_DELIMITERS, key=first.count)
    header = next(csv.reader([first], delimiter=delimiter, skipinitialspace=True), [])
    columns = _known_columns([re.sub(r"[ -]", "_", name.strip().lower()) for name in header])
    latest = 0.0
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
        if cells == header or not "".join(cells).strip():
            continue
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise _BadLineError(f"found {len(cells)} fields where the header has {len(header)}")
        row = _parse({name: text for name, at in columns if (text := cells[at].strip())})
        if row.time < latest:
            raise _BadLineError(f"time {row.time:.0f} is before {latest:.0f} above it: sort the rows, oldest first")
        latest = row.time
        yield row
    if not latest:
        raise _BadLineError("there are no rows under the header")


def _known_columns(names: list[str]) -> list[tuple[str, int]]:
    if not names:
        raise _BadLineError("the file is empty")
    if missing := [name for name in _REQUIRED if name not in names]:
        raise _BadLineError(f"the header has no column {', '.join(map(repr, missing))}")
    if not any(name in names for name in _MEASURED):
        raise _BadLineError(f"the header has none of the columns {', '.join(map(repr, _MEASURED))}")
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise _BadLineError(f"the header has the column {name!r} twice")
    return [(name, names.index(name)) for name in _COLUMNS if name in names]


def _parse(cells: dict[str, str]) -> SampleRow:
    try:
        return msgspec.convert(cells, SampleRow, strict=False)
    except msgspec.ValidationError:
        return SampleRow(**{field.name: _parse_cell(field, cells) for field in msgspec.structs.fields(SampleRow)})


def _parse_cell(field: msgspec.structs.FieldInfo, cells: dict[str, str]) -> Any:
    """Take a number that JSON would not, such as `.5`, or else name the cell that is wrong."""
    text = cells.get(field.name)
    if text is None:
        if field.required:
            raise _BadLineError(f"{field.name} is empty")
        return None
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, field.type)
    with suppress(ValueError, msgspec.ValidationError):
        return msgspec.convert(float(text), field.type)
    expected = _EXPECTED.get(field.name, "a plain number of 0 or more; an unknown value is an empty cell")
    raise _BadLineError(f"{field.name} is {text[:40]!r}, which is not {expected}")
