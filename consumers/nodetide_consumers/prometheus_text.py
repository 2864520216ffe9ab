"""Prometheus's text format, written a column at a time.

prometheus_client sorts and escapes the labels of every series, which is most of a large scrape. Here a subject's
labels are written once and shared by all of its metrics.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from nodetide_schemas.series import label as label

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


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
    chunks = []
    for name, kind, help_text, columns in families:
        body = "".join([_lines(name, column) for column in columns])
        if body:
            # One lone surrogate must not fail the whole scrape.
            chunks.append(f"# HELP {name} {help_text}\n# TYPE {name} {kind}\n{body}".encode(errors="replace"))
    return b"".join(chunks)


def _lines(name: str, column: Column) -> str:
    head, tail = f"{name}{column.suffix}{{", f",{column.more_labels}}} " if column.more_labels else "} "
    if column.labels and not column.labels[0]:
        head, tail = name, " "
    pairs = zip(column.labels, column.values, strict=True)
    # The plus sign turns True into 1.
    return "".join([f"{head}{labels}{tail}{+value}\n" for labels, value in pairs if value is not None])
