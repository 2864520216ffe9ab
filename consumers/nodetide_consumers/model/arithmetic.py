"""Arithmetic in which unknown stays unknown."""

from collections.abc import Iterable
from typing import TypeVar

NumberT = TypeVar("NumberT", bound=float)

LARGEST_INTEGER = 2**63 - 1


def total(values: Iterable[NumberT | None]) -> NumberT | None:
    """Return the sum of the values that are known, rounded for showing, or None if none is."""
    known = [value for value in values if value is not None]
    return round(sum(known), 4) if known else None  # type: ignore[return-value]


def storable_total(values: Iterable[NumberT | None]) -> NumberT | None:
    """Like `total`, but not rounded, and never too large for an integer column."""
    known = [value for value in values if value is not None]
    return min(sum(known), LARGEST_INTEGER) if known else None  # type: ignore[return-value]


def highest(values: Iterable[NumberT | None]) -> NumberT | None:
    return max((value for value in values if value is not None), default=None)


def ratio(part: float | None, whole: float | None) -> float | None:
    """Return a share to four places, or None if either side is unknown or the whole is 0."""
    if part is None or not whole:
        return None
    share = part / whole
    # This is several times faster than round(share, 4), but fails on infinity.
    return round(share * 10_000) / 10_000 if share < 1e9 else share
