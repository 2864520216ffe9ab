"""Checks the values that one file or plug-in gives."""

from collections.abc import Iterable

from nodetide_agent.node.source_health import SourceError
from nodetide_schemas.limits import MAX_EXTRA_READING, MAX_EXTRA_SERIES, MAX_NAME_LENGTH
from nodetide_schemas.record import clean_text
from nodetide_schemas.series import join_series, split_series

Readings = dict[str, float]


def checked(values: Iterable[tuple[str, float]]) -> Readings:
    """Return them under each series' one spelling. NaN and infinities, which JSON lacks, count as unknown."""
    readings: Readings = {}
    for text, value in values:
        parts = split_series(text) if len(text) <= 2 * MAX_NAME_LENGTH and clean_text(text) == text else None
        if len(series := join_series(*parts) if parts else text) > MAX_NAME_LENGTH:
            raise SourceError(f"{series[:40]}... is longer than {MAX_NAME_LENGTH} characters")
        if parts is None:
            raise SourceError(f'{text[:80]!r} is not a series such as name{{label="value"}}')
        if series in readings:
            raise SourceError(f"it has {series} twice")
        if len(readings) == MAX_EXTRA_SERIES:
            raise SourceError(f"it has over {MAX_EXTRA_SERIES} series")
        readings[series] = float(value)
    return {series: value for series, value in readings.items() if abs(value) <= MAX_EXTRA_READING}
