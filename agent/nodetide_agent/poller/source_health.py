"""The health of one of the poller's sources, and telling the log when it changes."""

import logging

from msgspec.structs import replace

from nodetide_agent.poller.schedulers.losses import Losses
from nodetide_runtime.secrets import redact
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text
from nodetide_schemas.scheduler import SourceStatus

log = logging.getLogger("nodetide.poller")


class SourceMonitor:
    def __init__(self, source: str) -> None:
        self.status = SourceStatus()
        self.error: Exception | None = None
        self._source = source
        self._logged_losses: set[str] = set()

    def succeeded(self, read_at: int, losses: Losses) -> None:
        if self.error:
            log.info("%s can be read again", self._source)
        examples = losses.examples()
        for kind in examples.keys() - self._logged_losses:
            log.warning("cannot read all of %s: %s", self._source, examples[kind])
        self._logged_losses.update(examples)
        self.error = None
        self.status = SourceStatus(
            read_at=read_at,
            lost_values=losses.value_count,
            skipped_records=len(losses.skipped),
            unreadable=clean_text("; ".join(examples.values())) or None,
        )

    def failed(self, error: Exception) -> None:
        expected = isinstance(error, NodetideError)
        reason = clean_text(redact(str(error) if expected else f"unexpected {type(error).__name__}: {error}"))
        if reason != self.status.error:
            log.warning("cannot read %s: %s", self._source, reason, exc_info=None if expected else error)
        self.error = error
        self.status = replace(self.status, error=reason)
