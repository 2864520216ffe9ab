from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class PollSettings(Section, frozen=True):
    """The scheduler poller."""

    scheduler: str | None = None
    """`slurm`, `pbs`, `gridengine`, `lsf`, `htcondor`, `fork` or a plug-in's name. The default is to detect it."""
    interval: Annotated[float, Meta(ge=1, le=3600)] = 30.0
    """Seconds between polls."""
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 25.0
    """Seconds after which a scheduler command is ended."""
    accounting: bool = True
    """Publish a record of each finished run."""
    checkpoint: str | None = None
    """The file that records how far accounting has been read. The default is in `~/.local/state/nodetide`."""
    overlap: Annotated[float, Meta(ge=60, le=30 * 86_400)] = 21_600.0
    """Seconds of accounting that are read again to catch late rows. A first start also looks back this far."""
