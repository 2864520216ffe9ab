import datetime
from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section

_Price = Annotated[float, Meta(ge=0, le=1e12)]


class Rate(Section, frozen=True):
    """A price. Of the rates in force that match a run, the one with the most conditions wins, and then the newest."""

    since: datetime.date | None = None
    """The day on which it takes effect, in `report.timezone`. The default is that it always has."""
    partition: str | None = None
    """It is only for this partition or queue."""
    qos: str | None = None
    """It is only for this QOS."""
    account: str | None = None
    """It is only for this account."""
    gpu_model: str | None = None
    """Its `gpu_hour` is only for this model, as the scheduler names it."""
    core_hour: _Price | None = None
    """The price of one allocated CPU for an hour."""
    gpu_hour: _Price | None = None
    """The price of one allocated GPU for an hour."""
    mem_gib_hour: _Price | None = None
    """The price of one allocated GiB of memory for an hour."""
    billing_hour: _Price | None = None
    """The price of one unit of Slurm's `billing` TRES for an hour."""

    def __post_init__(self) -> None:
        others = [name for name in ("core_hour", "mem_gib_hour", "billing_hour") if getattr(self, name) is not None]
        if not others and self.gpu_hour is None:
            raise ValueError("a rate needs core_hour, gpu_hour, mem_gib_hour or billing_hour")
        if self.gpu_model is not None and others:
            raise ValueError(f"a rate with gpu_model prices only GPUs: give {others[0]} a rate of its own")


class CarbonFactor(Section, frozen=True):
    """What the site's electricity emits. The newest factor in force applies."""

    grams_per_kwh: Annotated[float, Meta(ge=0, le=100_000)]
    """Grams of CO2 for a measured kWh. To count cooling too, multiply the grid's figure by the site's PUE."""
    since: datetime.date | None = None
    """The day on which it takes effect, in `report.timezone`. The default is that it always has."""


class ReportSettings(Section, frozen=True):
    """Usage reports and their prices."""

    timezone: str | None = None
    """The zone in which days begin, such as `Europe/Oslo`. The default is this machine's."""
    rates: list[Rate] = []
    """The prices."""
    carbon: list[CarbonFactor] = []
    """The factors that turn energy into CO2."""
    exclude_states: list[str] = []
    """Reports leave out the runs that ended in these states, such as `node_fail`."""
