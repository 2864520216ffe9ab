from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class AgentSettings(Section, frozen=True):
    """The agent on each node."""

    node: str | None = None
    """The name of this node. The default is its host name."""
    interval: Annotated[float, Meta(ge=1, le=3600)] = 10.0
    """Seconds between samples."""
    spool: str | None = None
    """The folder that keeps samples until Kafka has them."""
