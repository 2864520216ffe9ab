from typing import Annotated

from msgspec import Meta

from nodetide_schemas.record import Name
from nodetide_schemas.settings.section import Section


class AgentSettings(Section, frozen=True):
    """The agent on each node."""

    node: Name | None = None
    """The name of this node, as the scheduler knows it. The default is its host name up to the first dot."""
    interval: Annotated[float, Meta(ge=1, le=3600)] = 10.0
    """Seconds between samples."""
    spool: str | None = None
    """The folder that keeps samples until Kafka has them. The default is `~/.local/state/nodetide/spool/NODE`."""
    spool_mib: Annotated[float, Meta(ge=0, le=16_384)] = 64.0
    """The most that the spool keeps on disk. Past it the oldest samples are dropped. With 0 it keeps none there."""
    spool_memory_mib: Annotated[float, Meta(ge=0, le=16_384)] = 2.0
    """The most that the spool keeps in memory while it cannot use its disk."""
    replay_speed: Annotated[float, Meta(ge=1, le=10_000)] = 10.0
    """How many samples of a backlog are sent in each interval."""
