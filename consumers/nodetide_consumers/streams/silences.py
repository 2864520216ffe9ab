"""Follows the silences topic in a thread of its own, since a site may lack that topic and nothing may wait for it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from nodetide_consumers.model.silences import ActiveSilences
from nodetide_runtime.transport import Cause, Message, Reader, TransportError, transport_for
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.settings import Settings
from nodetide_schemas.silences import Silence
from nodetide_schemas.topics import SILENCES, group_id

log = logging.getLogger(__name__)

_POLL_S = 0.2
_CHECK_EVERY_S = 5.0
_PATIENCE_S = 5.0
_KEEP_ENDED_MS = 24 * 3_600_000
_CURES = {
    Cause.NO_TOPIC: "there is no topic {topic}: run `nodetide topics`",
    Cause.DENIED: "Kafka denies {role} the topic {topic}: run deploy/kafka/create_users.py, then `nodetide topics`",
}


class Silences:
    """The cluster's silences, with those that ended in the last day. What it has read holds through an outage."""

    def __init__(self, settings: Settings, role: str, now: Callable[[], int]) -> None:
        self._settings, self._role, self._now = settings, role, now
        self._decoder = MessageDecoder(Silence, settings.cluster)
        self._lock = threading.Lock()
        self._known: dict[str, Silence] = {}
        self._active: ActiveSilences | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_following, name="silences", daemon=True)
        self.is_loaded = False
        """The whole topic has been read at least once."""
        self.settled = threading.Event()
        """It is loaded, or the topic is known to be missing or denied."""
        self.problem: str | None = "they have not been read yet"
        """Why silences cannot be made now."""

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """A thread that waits for a broker is left behind: nothing depends on it."""
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(1.0)

    def all(self) -> list[Silence]:
        with self._lock:
            return list(self._known.values())

    def active(self) -> ActiveSilences:
        """Return the same object for as long as no silence has begun or ended."""
        with self._lock:
            if self._active is None or self._now() >= self._active.next_end:
                self._active = ActiveSilences(self._known.values(), self._now())
            return self._active

    def publish(self, silence: Silence) -> None:
        """Return once the topic has it, and this replica shows it. Otherwise raise TransportError."""
        transport = transport_for(self._settings, self._role)
        # Silences are rare, so no connection is kept for writing them.
        with closing(transport.producer(give_up_after=2 * _PATIENCE_S, on_error=ignore_error)) as producer:
            producer.deliver(SILENCES, [(silence.id, encode(silence))], self._stop)
        with self._lock:
            _keep(self._known, silence)
            self._active = None

    def explain(self, error: TransportError) -> str:
        cure = _CURES.get(error.cause)
        return cure.format(topic=SILENCES.name(self._settings.cluster), role=self._role) if cure else str(error)

    def _keep_following(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow()
            except TransportError as error:
                self._fail(error)
            except Exception:
                log.exception("reading the silences failed; starting again")
                self._stop.wait(_CHECK_EVERY_S)

    def _follow(self) -> None:
        """Read the topic from its start, and return if it has gone or been made anew."""
        transport, errors = transport_for(self._settings, self._role), list[TransportError]()
        group = group_id(self._settings.cluster, self._role)
        with transport.reader(group, patience=_PATIENCE_S, on_error=errors.append) as reader:
            self._start_when_there(reader)
            errors.clear()
            topic_id = reader.topic_ids([SILENCES])
            known: dict[str, Silence] = {}
            check_at = time.monotonic() + _CHECK_EVERY_S
            while not self._stop.is_set():
                self._fold(known, reader.read(_POLL_S))
                while errors:
                    if (error := errors.pop()).cause in _CURES:
                        raise error
                places = reader.positions.values()
                if known is not self._known and all(at.next_offset >= at.first_end for at in places):
                    self._adopt(known)
                if time.monotonic() >= check_at:
                    self._forget_ended(known)
                    if reader.topic_ids([SILENCES]) != topic_id:
                        return
                    check_at = time.monotonic() + _CHECK_EVERY_S

    def _start_when_there(self, reader: Reader) -> None:
        while not self._stop.is_set():
            try:
                reader.start({partition: reader.span(partition) for partition in reader.partitions(SILENCES)})
                return
            except TransportError as error:
                self._fail(error)
                reader.read(0)  # takes the client's own reports of the same failure, which would pile up

    def _fold(self, known: dict[str, Silence], messages: Iterable[Message]) -> None:
        for message in messages:
            try:
                silence = self._decoder.decode(message.value)
            except UnreadableMessage as error:
                log.warning("passed over offset %d of the silences topic: %s", message.offset, error)
                continue
            with self._lock:
                _keep(known, silence)
                self._active = None

    def _adopt(self, known: dict[str, Silence]) -> None:
        self._forget_ended(known)
        with self._lock:
            self._known, self._active = known, None
        if self.settled.is_set() and self.problem:
            log.info("silencing is available")
        self.is_loaded, self.problem = True, None
        self.settled.set()

    def _forget_ended(self, known: dict[str, Silence]) -> None:
        oldest = self._now() - _KEEP_ENDED_MS
        with self._lock:
            for name in [name for name, silence in known.items() if silence.end < oldest]:
                del known[name]

    def _fail(self, error: TransportError) -> None:
        """Note the cause, and wait before the next try. The role's own feed logs an outage."""
        before, self.problem = self.problem, self.explain(error)
        if error.cause in _CURES:
            if self.problem != before:
                log.warning("silencing is unavailable, since %s", self.problem)
            self.settled.set()
        self._stop.wait(_CHECK_EVERY_S if error.cause in _CURES else 1.0)


def _keep(known: dict[str, Silence], silence: Silence) -> None:
    """A silence only ever gets shorter, so the order in which its messages come does not matter."""
    if silence.end <= known.get(silence.id, silence).end:
        known[silence.id] = silence
