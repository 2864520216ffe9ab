"""The findings topic as a receiver's queue. It is read in a consumer group, which commits only what has been taken.

So neither an outage of the receiver nor a crash here loses a notification.
"""

import threading
from collections.abc import Callable

from nodetide_consumers.notify.receiver import Outcome
from nodetide_runtime.transport import Message, transport_for
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage
from nodetide_schemas.findings import Finding
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, group_id

Deliver = Callable[[Finding, bytes], Outcome | None]
"""Takes a finding and its message, and returns None if it is not to be sent."""

# A receiver that has just been set up is not sent the topic's month of history.
_FIRST_LOOKBACK_MS = 10 * 60_000
_POLL_S = 0.3
_LEAVE_WITHIN_S = 1.0


class FindingQueue:
    def __init__(self, settings: Settings, receiver: str) -> None:
        self.transport = transport_for(settings, "detect")
        self.group = group_id(settings.cluster, f"detect-{receiver}")
        self._decoder = MessageDecoder(Finding, settings.cluster)
        self._first_start = now_ms() - _FIRST_LOOKBACK_MS

    def follow(self, deliver: Deliver, back_off: Callable[[], None], stop: threading.Event) -> None:
        member = self.transport.group_reader(self.group, [FINDINGS], since=self._first_start, on_error=ignore_error)
        try:
            while not stop.is_set():
                for message in member.read(_POLL_S, 1):
                    outcome = self._offer(message, deliver)
                    if outcome is Outcome.LATER:
                        member.read_again(message)
                        back_off()
                    else:
                        member.mark_done({(message.topic, message.partition): message.offset + 1})
                        member.commit(wait=outcome is not None)
        finally:
            member.close(_LEAVE_WITHIN_S)

    def _offer(self, message: Message, deliver: Deliver) -> Outcome | None:
        try:
            finding = self._decoder.decode(message.value)
        except UnreadableMessage:
            return None  # the readers that keep findings set it aside
        return deliver(finding, message.value or b"")
