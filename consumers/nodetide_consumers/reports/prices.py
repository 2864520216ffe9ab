"""What an hour of a CPU or a GPU costs."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo

from nodetide_consumers.reports.calendar import day_start
from nodetide_schemas.settings.report import Rate


class PriceList:
    def __init__(self, rates: Sequence[Rate], zone: tzinfo | None) -> None:
        dated = [(day_start(rate.since, zone) if rate.since else 0, rate) for rate in rates]
        # Best first. Of two that are equal, the later in the settings wins.
        self._rates = sorted(dated, key=lambda pair: (_conditions(pair[1]), pair[0]))[::-1]

    def __bool__(self) -> bool:
        return bool(self._rates)

    @property
    def changes(self) -> set[int]:
        """The times at which some price changes."""
        return {since for since, _ in self._rates}

    def cost(
        self, at: int, queue: str | None, qos: str | None, core_hours: float, gpu_hours: Mapping[str | None, float]
    ) -> tuple[float, float]:
        """Return the cost of usage at a time, and the hours that no rate covers. `gpu_hours` is by model."""
        rates = [
            rate
            for since, rate in self._rates
            if since <= at and rate.partition in (None, queue) and rate.qos in (None, qos)
        ]
        items = [(core_hours, next((rate.core_hour for rate in rates if rate.core_hour is not None), None))]
        for model, hours in gpu_hours.items():
            prices = (rate.gpu_hour for rate in rates if rate.gpu_model in (None, model))
            items.append((hours, next((price for price in prices if price is not None), None)))
        return (
            sum(hours * price for hours, price in items if price is not None),
            sum(hours for hours, price in items if price is None),
        )


def _conditions(rate: Rate) -> int:
    return sum(condition is not None for condition in (rate.partition, rate.qos, rate.gpu_model))
