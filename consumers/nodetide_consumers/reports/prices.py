"""What the resources that a run held cost."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

from nodetide_consumers.reports.calendar import day_start
from nodetide_schemas.settings.report import Rate

_CONDITIONS = ("partition", "qos", "account", "gpu_model")


class Charged(NamedTuple):
    """What decides which rates a run pays."""

    queue: str | None
    qos: str | None
    account: str | None


class Hours(NamedTuple):
    """Each is None if the runs' records do not say."""

    core: float | None
    gpu: Mapping[str | None, float] | None
    """By model."""
    mem_gib: float | None
    billing: float | None


class Cost(NamedTuple):
    price: float
    unpriced_hours: float
    """The core- and GPU-hours that no rate covers."""
    is_whole: bool
    """False if there is a rate for something of which it is not known how much was held."""


class PriceList:
    def __init__(self, rates: Sequence[Rate], zone: tzinfo | None) -> None:
        dated = [(day_start(rate.since, zone) if rate.since else 0, rate) for rate in rates]
        # Best first. Of two that are equal, the later in the settings wins.
        self._rates = sorted(dated, key=lambda pair: (len(conditions_of(pair[1])), pair[0]))[::-1]
        self.unmatched = [rate for rate in rates if conditions_of(rate)]
        """The rates whose conditions no run has met yet."""

    def __bool__(self) -> bool:
        return bool(self._rates)

    @property
    def changes(self) -> set[int]:
        """The times at which some price changes."""
        return {since for since, _ in self._rates}

    def has(self, price: str) -> bool:
        return any(getattr(rate, price) is not None for _, rate in self._rates)

    def note_matches(self, run: Charged, models: Iterable[str | None]) -> None:
        if self.unmatched:
            self.unmatched = [
                rate
                for rate in self.unmatched
                if not (_matches(rate, run) and any(_is_for(rate.gpu_model, model) for model in (None, *models)))
            ]

    def cost(self, at: int, run: Charged, hours: Hours) -> Cost:
        self.note_matches(run, list(hours.gpu or ()))
        rates = [rate for since, rate in self._rates if since <= at and _matches(rate, run)]
        counted = [(hours.core, _best(rates, "core_hour"))]
        for model, gpu_hours in (hours.gpu or {}).items():
            counted.append((gpu_hours, _best((each for each in rates if _is_for(each.gpu_model, model)), "gpu_hour")))
        billing = hours.billing, _best(rates, "billing_hour")
        items = [*counted, (hours.mem_gib, _best(rates, "mem_gib_hour")), billing]
        lacks_gpus = hours.gpu is None and any(rate.gpu_hour for rate in rates)
        return Cost(
            sum(amount * price for amount, price in items if amount and price),
            # The billing TRES stands for all that a run holds.
            sum(amount or 0 for amount, price in counted if price is None and None in billing),
            not (lacks_gpus or any(amount is None and price for amount, price in items)),
        )


def conditions_of(rate: Rate) -> dict[str, str]:
    return {name: value for name in _CONDITIONS if (value := getattr(rate, name)) is not None}


def _best(rates: Iterable[Rate], price: str) -> float | None:
    return next((value for rate in rates if (value := getattr(rate, price)) is not None), None)


def _matches(rate: Rate, run: Charged) -> bool:
    return rate.partition in (None, run.queue) and _is_for(rate.qos, run.qos) and _is_for(rate.account, run.account)


def _is_for(condition: str | None, value: str | None) -> bool:
    """Slurm's accounting writes these names in lower case, however the site spelt them."""
    return condition is None or (value is not None and condition.casefold() == value.casefold())
