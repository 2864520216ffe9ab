"""The JSON webhook."""

from urllib.parse import quote

from nodetide_consumers.notify.finding_queue import FindingQueue
from nodetide_consumers.notify.http_receiver import HttpReceiver
from nodetide_consumers.notify.receiver import Outcome
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings import Settings


class Webhook(HttpReceiver):
    def __init__(self, settings: Settings, url: str) -> None:
        super().__init__(settings.detect, "detect.webhook", url)
        self._queue = FindingQueue(settings, "webhook")

    def _work(self) -> None:
        self._queue.follow(self._deliver, self._back_off, self._stop)

    def _deliver(self, finding: Finding, message: bytes) -> Outcome | None:
        # A receiver that was told of a finding hears how it goes on: always of its end, and of updates unless silenced.
        is_follow_up = finding.notified and (finding.resolved is not None or finding.silenced is None)
        if not (self.wants(finding) or is_follow_up):
            return None
        return self._post(message, {"Idempotency-Key": quote(_idempotency_key(finding), safe=":@+")})


def _idempotency_key(finding: Finding) -> str:
    if finding.resolved is not None:
        return f"{finding.id}:resolved"
    return f"{finding.id}:open:{finding.revision}" if finding.revision else f"{finding.id}:open"
