"""Filters, searches, sorts and pages a list of records as a query string asks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import Record
from nodetide_schemas.state import Page

QueryString = Mapping[str, Sequence[str]]

DEFAULT_LIMIT = 1000
_CONTROLS = ("sort", "search", "limit", "offset", "columns")
_DIGITS = re.compile(r"[0-9]+")
_SEVERITY_RANKS = {"info": 0, "warning": 1, "critical": 2}


class Listing(NamedTuple):
    """How one kind of record is listed."""

    record: type[Record]
    searched: tuple[str, ...]
    order: tuple[str, ...]
    """The default order, which also breaks ties, so that pages never overlap."""
    shown_as: Callable[[Any], str] = lambda _: ""
    """Further words that people see of a record, and so search for."""
    ranks: Mapping[str, Callable[[Any], Any]] = {}
    """What it can be sorted by, beside its fields."""

    def answer(self, records: Iterable[Any], query: QueryString) -> object:
        """Return a Page, or with `columns` just those fields, each as one list."""
        columns = self._field_names(query, "columns")
        sort = self._field_names(query, "sort")
        offset = whole_number(query, "offset") or 0
        limit = whole_number(query, "limit")
        matching = self._matching(list(records), query)
        if limit != 0:
            for key in reversed(dict.fromkeys([*sort, *self.order])):
                matching = _sorted(matching, key, self.ranks.get(key.removeprefix("-")))
        page = matching[offset:][: DEFAULT_LIMIT if limit is None and not columns else limit]
        if columns:
            return {"total": len(matching), "columns": {name: list(map(attrgetter(name), page)) for name in columns}}
        return Page(total=len(matching), items=page)

    def _field_names(self, query: QueryString, parameter: str) -> list[str]:
        names = [name for value in query.get(parameter, ()) for name in value.split(",") if name]
        for name in names:
            if parameter != "sort":
                self._check(name, f"field in {parameter}")
            elif name.removeprefix("-") not in self.ranks:
                self._check(name.removeprefix("-"), "field in sort")
        return names

    def _check(self, name: str, what: str) -> None:
        if name not in self.record.__struct_fields__:
            raise NodetideError(f"unknown {what}: {name!r}; the fields are {', '.join(self.record.__struct_fields__)}")

    def _matching(self, records: list[Any], query: QueryString) -> list[Any]:
        for name, wanted in query.items():
            if name not in _CONTROLS:
                self._check(name, "filter")
                value_of, matches = attrgetter(name), _matcher(frozenset(wanted))
                records = [record for record in records if matches(value_of(record))]
        for word in " ".join(query.get("search", ())).casefold().split():
            texts_of = attrgetter(*self.searched, self.searched[0])  # twice, so that even one field gives a tuple
            records = [record for record in records if word in _searchable((*texts_of(record), self.shown_as(record)))]
        return records


def refuse_unknown(query: QueryString, known: Sequence[str]) -> None:
    for name in query:
        if name not in known:
            raise NodetideError(f"unknown parameter {name!r}; the parameters are {', '.join(known)}")


def whole_number(query: QueryString, name: str) -> int | None:
    if name not in query:
        return None
    text = query[name][-1]
    if not _DIGITS.fullmatch(text) or len(text) > 18:
        raise NodetideError(f"{name} must be a whole number from 0 up, not {text!r}")
    return int(text)


def _matcher(wanted: frozenset[str]) -> Callable[[Any], bool]:
    def matches(value: Any) -> bool:
        if isinstance(value, str):
            return value in wanted
        if isinstance(value, list | dict):
            return not wanted.isdisjoint(value)
        return value is not None and str(value).lower().removesuffix(".0") in wanted

    return matches


def _searchable(values: tuple[str | list[str] | None, ...]) -> str:
    return " ".join([value if isinstance(value, str) else " ".join(value) for value in values if value]).casefold()


def _sorted(records: list[Any], key: str, derived: Callable[[Any], Any] | None) -> list[Any]:
    """Sort stably by one field, with unknown values last in either direction."""
    name = key.removeprefix("-")
    value_of = derived or attrgetter(name)
    known = [record for record in records if value_of(record) is not None]
    example = value_of(known[0]) if known else 0
    rank: Callable[[Any], Any] = value_of
    if name == "severity":
        rank = lambda record: _SEVERITY_RANKS[record.severity]  # noqa: E731
    elif isinstance(example, str | list):
        rank = lambda record: _natural(str(value_of(record)))  # noqa: E731
    elif not isinstance(example, int | float):
        raise NodetideError(f"cannot sort by {name}")
    known.sort(key=rank, reverse=key.startswith("-"))
    return known if len(known) == len(records) else known + [record for record in records if value_of(record) is None]


def _natural(text: str) -> str:
    """Pad numbers, so that cn2 comes before cn10."""
    return text.zfill(20) if text.isdecimal() else _DIGITS.sub(lambda number: number[0].zfill(20), text.casefold())
