"""Arithmetic in which unknown stays unknown."""

from collections.abc import Iterable
from typing import TypeVar

NumberT = TypeVar("NumberT", bound=float)


def total(values: Iterable[NumberT | None]) -> NumberT | None:
    """Return the sum of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return round(sum(known), 4) if known else None  # type: ignore[return-value]


def ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 4) if part is not None and whole else None
