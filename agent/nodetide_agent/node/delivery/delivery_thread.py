"""The thread that takes samples through the spool to Kafka, so that sampling never waits for a disk or a broker."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable

from nodetide_agent.node.delivery.connection import Connection
from nodetide_agent.node.delivery.entry import SpoolEntry
from nodetide_agent.node.delivery.spool import Spool
from nodetide_runtime.transport import Cause, transport_for
from nodetide_schemas.sample import Delivery
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)

_MIB = 2**20
_IDLE_WAKE_S = 15.0
_BUSY_WAKE_S = 0.5
# Each byte in flight is held several times over, here and in librdkafka, and the allocator keeps the peak.
_BYTES_IN_FLIGHT = _MIB // 4
_REPLAY_BYTES_IN_FLIGHT = _BYTES_IN_FLIGHT // 2
_OPEN_WAIT_S = 1.0
_STUCK_AFTER_S = 0.9
_LAST_SEND_S = 2.0
_CLOSE_WAIT_S = 3.0


def _size(entries: Iterable[SpoolEntry]) -> int:
    return sum(len(entry.payload) for entry in entries)


class DeliveryThread:
    """Sends each fresh sample at once, and the backlog behind it, oldest first and at a limited rate."""

    def __init__(self, settings: Settings, folder: str) -> None:
        transport = transport_for(settings, "agent")
        self.destination = transport.location
        self._settings = settings
        self._folder = folder
        self._connection = Connection(transport)
        self._memory_limit = int(settings.agent.spool_memory_mib * _MIB)
        self._replay_rate = settings.agent.replay_speed / settings.agent.interval
        self._replay_credit = 0.0
        self._replayed_at = time.monotonic()
        self._newest: SpoolEntry | None = None
        self._last_dropped = 0
        self._arrivals: deque[SpoolEntry] = deque()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        # Each of these two has one writer, so the threads need no lock.
        self._overflowed = 0
        self._overflow_counted = 0
        self._busy_since = time.monotonic()
        self._stuck = False
        self._closing = False
        self._failure: BaseException | None = None
        self._opened = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nodetide-delivery", daemon=True)
        self._thread.start()
        self._opened.wait(_OPEN_WAIT_S)
        self._raise_failure()

    def submit(self, entry: SpoolEntry) -> None:
        """Hand over a sample without blocking."""
        self._raise_failure()
        if time.monotonic() - self._busy_since > _STUCK_AFTER_S:
            self._go_around_stuck_disk(entry)
        else:
            self._stuck = False
        self._arrivals.append(entry)
        if self._bell.empty():
            self._bell.put(None)

    def close(self) -> None:
        """Give Kafka a moment to take the last samples. The rest stay in the spool."""
        self._closing = True
        self._bell.put(None)
        self._thread.join(_CLOSE_WAIT_S)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _go_around_stuck_disk(self, entry: SpoolEntry) -> None:
        if not self._stuck:
            log.warning("the spool %s is not answering; samples wait for Kafka in memory until it does", self._folder)
        self._stuck = True
        waiting = self._arrivals.copy()
        excess = _size(waiting) + len(entry.payload) - self._memory_limit
        with contextlib.suppress(IndexError):
            while excess > 0 and len(self._arrivals) > 1:
                oldest = self._arrivals.popleft()
                excess -= len(oldest.payload)
                self._overflowed += not oldest.delivered
        dropped = self._last_dropped + self._overflowed - self._overflow_counted
        # The stuck spool cannot be asked, but the backlog must not read as empty while it may hold anything.
        backlog = 1 + sum(not held.delivered for held in waiting)
        self._connection.send_aside(entry, entry.message(Delivery(backlog=backlog, dropped=dropped, in_memory=True)))

    def _run(self) -> None:
        try:
            disk_limit = int(self._settings.agent.spool_mib * _MIB)
            with contextlib.closing(
                Spool(self._folder, self._settings.cluster, disk_limit, self._memory_limit)
            ) as spool:
                self._last_dropped = spool.dropped
                self._opened.set()
                self._deliver_until_closed(spool)
        except BaseException as error:
            self._failure = error
        finally:
            self._connection.close(patience=_CLOSE_WAIT_S - _LAST_SEND_S)
            self._opened.set()

    def _deliver_until_closed(self, spool: Spool) -> None:
        while not self._closing:
            # When all is well, one wake-up a sample is enough: it collects the previous acknowledgement too.
            settled = self._connection.healthy and spool.pending <= len(spool.in_flight) <= 1 and not spool.in_memory
            self._busy_since = math.inf
            with contextlib.suppress(queue.Empty):
                self._bell.get(timeout=_IDLE_WAKE_S if settled or not spool.pending else _BUSY_WAKE_S)
            self._busy_since = time.monotonic()
            self._step(spool)
        self._step(spool)
        self._connection.wait(_LAST_SEND_S)
        self._collect(spool)

    def _step(self, spool: Spool) -> None:
        self._collect(spool)
        self._take_arrivals(spool)
        if self._connection.is_open:
            self._send_newest(spool)
            self._replay(spool)
        spool.save()
        self._last_dropped = spool.dropped

    def _collect(self, spool: Spool) -> None:
        for entry, error in self._connection.results():
            spool.in_flight.discard(entry)
            if error is None:
                spool.remove(entry)
            elif error.cause is Cause.TOO_LARGE:
                spool.drop(entry)

    def _take_arrivals(self, spool: Spool) -> None:
        with contextlib.suppress(IndexError):
            while self._arrivals:
                entry = self._arrivals.popleft()
                if not entry.delivered:
                    spool.add(entry)
                    self._newest = entry
        if overflow := self._overflowed - self._overflow_counted:
            spool.count_drops(overflow)
            self._overflow_counted += overflow

    def _send_newest(self, spool: Spool) -> None:
        newest = self._newest
        if newest is None or newest in spool.in_flight or not spool.holds(newest):
            return
        # Behind a slow broker it waits in the spool, where it costs no memory.
        if not spool.in_flight or _size(spool.in_flight) < _BYTES_IN_FLIGHT:
            self._send(spool, newest)

    def _replay(self, spool: Spool) -> None:
        if spool.pending <= len(spool.in_flight) or self._newest is None:
            return
        now = time.monotonic()
        earned = (now - self._replayed_at) * self._replay_rate
        self._replay_credit = min(self._replay_credit + earned, 1 + self._replay_rate * _BUSY_WAKE_S)
        self._replayed_at = now
        room = _REPLAY_BYTES_IN_FLIGHT - _size(spool.in_flight - {self._newest})
        # Until Kafka is known to be there, one message is enough to find out.
        while self._replay_credit >= 1 and room > 0 and (self._connection.healthy or not spool.in_flight):
            entry = spool.oldest()
            if entry is None:
                break
            self._send(spool, entry)
            self._replay_credit -= 1
            room -= len(entry.payload)

    def _send(self, spool: Spool, entry: SpoolEntry) -> None:
        spool.in_flight.add(entry)
        delivery = Delivery(backlog=spool.pending - 1, dropped=spool.dropped, in_memory=spool.in_memory)
        self._connection.send(entry, entry.message(delivery))
