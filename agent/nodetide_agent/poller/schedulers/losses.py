"""Counting what a parser could not read, so that a bad value costs only itself and never passes unnoticed.

Whoever starts a read opens `counting()`. Parsers, however deep, report to it with `lose_value` or `optional`.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

from nodetide_agent.poller.schedulers.errors import UnreadableOutput
from nodetide_agent.poller.schedulers.formats import BadRow

T = TypeVar("T")
RawT = TypeVar("RawT")
TextT = TypeVar("TextT", str, tuple[str, ...])


class LostValues(NamedTuple):
    """The unreadable values of one field."""

    number: int
    line: int
    """Where the record that held the first of them starts."""
    reason: str
    """What was wrong with the first."""


@dataclass
class Losses:
    """What one read left out."""

    values: dict[str, LostValues] = field(default_factory=dict)
    """By the name of their field."""
    skipped: list[BadRow] = field(default_factory=list)
    records_read: int = 0
    position: tuple[int, object] = (0, None)
    """The line and the raw form of the record that is being read."""

    @property
    def value_count(self) -> int:
        return sum(lost.number for lost in self.values.values())

    @property
    def mostly_unreadable(self) -> bool:
        return len(self.skipped) > self.records_read

    def require_most(self, source: str) -> None:
        """Refuse a list in which most records are unreadable, since the rest would pass for a much smaller one."""
        if self.mostly_unreadable:
            listed = len(self.skipped) + self.records_read
            raise UnreadableOutput(
                f"cannot read {len(self.skipped):,} of the {listed:,} records from {source}. "
                f"The first: {self.skipped[0].reason}"
            )

    def add_values(self, name: str, number: int, reason: str) -> None:
        known = self.values.get(name) or LostValues(0, self.position[0], reason[:200])
        self.values[name] = known._replace(number=known.number + number)

    def add(self, other: "Losses") -> None:
        for name, lost in other.values.items():
            self.add_values(name, lost.number, lost.reason)
        self.skipped += other.skipped
        self.records_read += other.records_read

    def examples(self) -> dict[str, str]:
        """Describe the first loss of each kind: that of whole records, and then that of each field."""
        records = {"": f"a record was skipped: {self.skipped[0].reason}"} if self.skipped else {}
        return records | {name: f"in {name}, {lost.reason}" for name, lost in self.values.items()}


_current: ContextVar[Losses] = ContextVar("losses")


def current_losses() -> Losses:
    return _current.get(None) or Losses()


@contextlib.contextmanager
def counting() -> Iterator[Losses]:
    """Collect the losses of all that this thread reads within the block. An outer block does not get them."""
    losses = Losses()
    token = _current.set(losses)
    try:
        yield losses
    finally:
        _current.reset(token)


def uncounted(read: Callable[[], T]) -> T:
    """Use what another source reads, whose losses are that source's to report."""
    with counting():
        return read()


def lose_value(name: str, reason: str) -> None:
    current_losses().add_values(name, 1, reason)


def reading_from(fields: Mapping[str, str]) -> None:
    """Say which fields the current record has, where its raw form does not show their names."""
    losses = current_losses()
    losses.position = (losses.position[0], fields)


def lose_text(text: str, expected: str) -> None:
    """Count a value whose reader was not told its field. The record that is being read may show which it is."""
    record = current_losses().position[1]
    holders = (name for name, value in record.items() if value == text) if isinstance(record, Mapping) else iter(())
    lose_value(next(holders, "a record"), f"{text[:40]!r} is not {expected}")


def optional(name: str, parse: Callable[[RawT], T], raw: RawT) -> T | None:
    """Parse the field `name`. If `parse` raises ValueError, the value is unknown and its loss is counted."""
    try:
        return parse(raw)
    except (ValueError, OverflowError) as error:
        lose_value(name, str(error))
        return None


def cached_parser(parse: Callable[[TextT], T]) -> Callable[[TextT], T]:
    """Remember a parser's results, and count its losses again each time that one is reused."""

    @lru_cache(maxsize=16_384)
    def remembered(text: TextT) -> tuple[T, Losses | None]:
        with counting() as losses:
            return parse(text), losses if losses.values else None

    def cached(text: TextT) -> T:
        result, losses = remembered(text)
        if losses:
            current_losses().add(losses)
        return result

    return cached
