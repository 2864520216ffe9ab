"""The JSON webhook. It reads the findings topic in a consumer group, and commits only what the receiver has taken.

So the topic is its queue: neither an outage of the receiver nor a crash here loses a notification.
"""

from urllib.parse import quote

from nodetide_consumers.notify.receiver import Outcome, Receiver
from nodetide_runtime.transport import Message, transport_for
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, group_id

# A webhook that has just been set up is not sent the topic's month of history.
_FIRST_LOOKBACK_MS = 10 * 60_000
_POLL_S = 0.3
_LEAVE_WITHIN_S = 1.0


class Webhook(Receiver):
    def __init__(self, settings: Settings, url: str) -> None:
        super().__init__(settings.detect, "detect.webhook", url)
        self._transport = transport_for(settings, "detect")
        self._decoder = MessageDecoder(Finding, settings.cluster)
        self._first_start = now_ms() - _FIRST_LOOKBACK_MS

    def _work(self) -> None:
        group = group_id(self._transport.cluster, "detect-webhook")
        member = self._transport.group_reader(group, [FINDINGS], since=self._first_start, on_error=ignore_error)
        try:
            while not self._stop.is_set():
                for message in member.read(_POLL_S, 1):
                    outcome = self._deliver(message)
                    if outcome is Outcome.LATER:
                        member.read_again(message)
                        self._back_off()
                    else:
                        member.mark_done({(message.topic, message.partition): message.offset + 1})
                        member.commit(wait=outcome is not None)
        finally:
            member.close(_LEAVE_WITHIN_S)

    def _deliver(self, message: Message) -> Outcome | None:
        """Return None for a message that is not to be sent."""
        try:
            finding = self._decoder.decode(message.value)
        except UnreadableMessage:
            return None  # the readers that keep findings set it aside
        # A receiver that was told of a finding hears how it goes on: always of its end, and of updates unless silenced.
        is_follow_up = finding.notified and (finding.resolved is not None or finding.silenced is None)
        if not (self.wants(finding) or is_follow_up):
            return None
        return self._post(message.value or b"", {"Idempotency-Key": quote(_idempotency_key(finding), safe=":@+")})


def _idempotency_key(finding: Finding) -> str:
    if finding.resolved is not None:
        return f"{finding.id}:resolved"
    return f"{finding.id}:open:{finding.revision}" if finding.revision else f"{finding.id}:open"
