"""Prometheus's text format, written a column at a time.

prometheus_client sorts and escapes the labels of every series, which is most of a large scrape. Here a subject's
labels are written once and shared by all of its metrics.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from nodetide_schemas.codec import encode
from nodetide_schemas.series import label as label

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WORTH_A_LIST = 12


class Column(NamedTuple):
    """One value for each subject. A value that is None has no series."""

    labels: Sequence[str]
    values: Sequence[float | None]
    more_labels: str = ""
    suffix: str = ""


class MetricFamily(NamedTuple):
    name: str
    kind: str
    help: str
    columns: Sequence[Column]


class Field(NamedTuple):
    """A metric that is one field of a record. A name that ends in `_total` makes it a counter."""

    name: str
    field: str
    help: str


def family(name: str, help_text: str, *columns: Column) -> MetricFamily:
    return MetricFamily(name, "counter" if name.endswith("_total") else "gauge", help_text, columns)


def series(rows: Iterable[tuple[str, float | None]]) -> Column:
    """Make a column of (labels, value) pairs."""
    pairs = list(rows)
    return Column([labels for labels, _ in pairs], [value for _, value in pairs])


def field_families(
    prefix: str, fields: Iterable[Field], labels: Sequence[str], records: Sequence[Any]
) -> Iterator[MetricFamily]:
    for name, field, help_text in fields:
        yield family(prefix + name, help_text, Column(labels, list(map(attrgetter(field), records))))


def render(families: Iterable[MetricFamily]) -> bytes:
    return b"".join(render_each(families))


def render_each(families: Iterable[MetricFamily]) -> Iterator[bytes]:
    """Yield the text of each family. One that is given several times is joined, as the format demands."""
    texts: dict[str, list[str]] = {}
    for name, kind, help_text, columns in families:
        if lines := [text for column in columns if (text := _lines(name, column))]:
            texts.setdefault(name, [f"# HELP {name} {help_text}\n# TYPE {name} {kind}\n"]).extend(lines)
    for name in list(texts):
        # One lone surrogate must not fail the whole scrape.
        yield "".join(texts.pop(name)).encode(errors="replace")


def _lines(name: str, column: Column) -> str:
    """No line is made on its own, and the numbers are written as one JSON list. That is several times faster."""
    labels, values = column.labels, column.values
    head, tail = f"{name}{column.suffix}{{", f",{column.more_labels}}} " if column.more_labels else "} "
    if labels and not labels[0]:
        head, tail = name, " "
    if len(values) < _WORTH_A_LIST or (numbers := _numbers(values)) is None:
        pairs = zip(labels, values, strict=True)
        # The plus sign turns True into 1.
        return "".join([f"{head}{labels}{tail}{+value}\n" for labels, value in pairs if value is not None])
    if not numbers:
        return ""
    pieces = [f"\n{head}", "", tail, ""] * len(numbers)
    pieces[1::4] = labels if len(numbers) == len(labels) else list(compress(labels, map(is_not, values, repeat(None))))
    pieces[3::4] = numbers
    pieces[0] = head
    pieces.append("\n")
    return "".join(pieces)


def _numbers(values: Sequence[float | None]) -> list[str] | None:
    """Return the text of each known value, or None if there is one that JSON cannot hold."""
    text = encode([value for value in values if value is not None])[1:-1].decode()
    if "n" in text:  # NaN and infinity become null
        return None
    return text.replace("true", "1").replace("false", "0").split(",") if text else []
