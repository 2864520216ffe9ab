"""Sorts a report's rows by one column."""

import heapq
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, Self

from nodetide_consumers.reports.choices import sorted_column
from nodetide_consumers.reports.figures import FIGURES, ReportRow
from nodetide_schemas.errors import NodetideError


class RowOrder(NamedTuple):
    column: str
    is_descending: bool

    @classmethod
    def parse(cls, text: str, keys: Sequence[str]) -> Self:
        """A figure sorts from the largest and a name from A, unless `-` before it or `:asc` after it says otherwise."""
        column = sorted_column(text.removesuffix(":asc"))
        if column not in (*keys, *FIGURES):
            raise NodetideError(f"cannot sort by {text!r}: choose from {', '.join([*keys, *FIGURES])}")
        return cls(column, not text.endswith(":asc") and (text.startswith("-") or column in FIGURES))

    def sorted(self, rows: Iterable[ReportRow], most: int | None) -> Generator[ReportRow, None, None]:
        """Rows that lack the column come last. With `most`, only that many are ever held."""
        if most is None:
            yield from sorted(rows, key=self._rank, reverse=self.is_descending)
        else:
            yield from (heapq.nlargest if self.is_descending else heapq.nsmallest)(most, rows, key=self._rank)

    def _rank(self, row: ReportRow) -> tuple[bool, Any]:
        value = row.get(self.column)
        if self.column == "size" and value is not None:
            value = int(str(value).partition(".")[0].rstrip("+"))
        return (value is None) != self.is_descending, value if value is not None else 0
