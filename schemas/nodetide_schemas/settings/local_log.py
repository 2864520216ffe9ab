from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class LocalLogSettings(Section, frozen=True):
    """The log that `nodetide up` keeps its topics in, unless it is given Kafka's brokers."""

    file: str | None = None
    """The log's file. `up` keeps it in its data folder, and other commands find that of a running `up`."""
    mib: Annotated[float, Meta(ge=8, le=1_000_000)] = 512.0
    """The most that the log holds. Past it, the largest topic's oldest messages are dropped."""
