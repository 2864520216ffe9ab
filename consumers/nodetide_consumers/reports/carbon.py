"""What measured energy emitted."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import tzinfo

from nodetide_consumers.reports.calendar import day_start
from nodetide_schemas.settings.report import CarbonFactor

JOULES_A_KWH = 3_600_000


class CarbonFactors:
    def __init__(self, factors: Sequence[CarbonFactor], zone: tzinfo | None) -> None:
        self._grams = {day_start(each.since, zone) if each.since else 0: each.grams_per_kwh for each in factors}
        self.changes = sorted(self._grams)

    def kilograms(self, joules: Iterable[tuple[int, float]]) -> float | None:
        """Take amounts with their times. The result is unknown if no factor was yet in force for one of them."""
        grams = 0.0
        for time, amount in joules:
            if not (place := bisect_right(self.changes, time)):
                return None
            grams += amount / JOULES_A_KWH * self._grams[self.changes[place - 1]]
        return grams / 1000
