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
    gpu_model: str | None = None
    """Its `gpu_hour` is only for this model, as the scheduler names it."""
    core_hour: _Price | None = None
    """The price of one allocated CPU for an hour."""
    gpu_hour: _Price | None = None
    """The price of one allocated GPU for an hour."""

    def __post_init__(self) -> None:
        if self.core_hour is None and self.gpu_hour is None:
            raise ValueError("a rate needs core_hour or gpu_hour")
        if self.gpu_model is not None and self.core_hour is not None:
            raise ValueError("a rate with gpu_model prices only GPUs: give core_hour a rate of its own")


class ReportSettings(Section, frozen=True):
    """Usage reports and their prices."""

    timezone: str | None = None
    """The zone in which days begin, such as `Europe/Oslo`. The default is this machine's."""
    rates: list[Rate] = []
    """The prices."""
