"""Keeps the compacted state topic equal to live state, for the keys that this replica owns."""

import threading
import time
from collections.abc import Iterator
from functools import partial

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.serve.server_state import ServerState
from nodetide_runtime.transport import ErrorLog, Receipt, TransportError
from nodetide_runtime.transport.errors import ignore_error
from nodetide_schemas.codec import encode
from nodetide_schemas.state import GroupState, JobState, NodeState, StateMessage
from nodetide_schemas.topics import STATE, group_id

_UNKNOWN = 0
"""The digest of a key that is, or may be, in the topic with any value."""
# Further behind than this, nodes look silent that are not.
_MAX_LAG_S = 10.0
_READ_PATIENCE_S = 10.0
# Later than this the key may be another replica's, whose value a late message would overwrite.
_GIVE_UP_AFTER_S = 15.0
_MOST_IN_FLIGHT = 10_000


def state_key(kind: str, name: str) -> str:
    return f"{kind}/{name}"


class StatePublisher:
    """Sends what has changed since the last round, and a tombstone for what has gone."""

    def __init__(self, live: ServerState, stop: threading.Event) -> None:
        self._live, self._stop = live, stop
        self._settings, self._ownership = live.settings, live.feed.ownership
        self._transport = live.feed.transport
        self._producer = self._transport.producer(give_up_after=_GIVE_UP_AFTER_S, on_error=ignore_error)
        self._in_flight = 0
        self._log_error = ErrorLog()
        self._digests: dict[str, int] = {}
        self._generation = 0

    def run(self) -> None:
        live, interval, due = self._live, self._settings.serve.state_interval, 0.0
        while not self._stop.is_set():
            scraped = live.scrapes.view_near(due, interval, self._stop)
            if live.ready and live.feed.connected and live.feed.lag_seconds < _MAX_LAG_S and self._ownership.partitions:
                began = time.monotonic()
                try:
                    self._publish(scraped)
                except TransportError as error:
                    self._fail(error)
                # However long a round takes, the other threads get some time before the next.
                due = max(began + interval, time.monotonic() + interval / 4)
            else:
                self._stop.wait(0.2)
            del scraped
        self._producer.flush(1.0)

    def _publish(self, scraped: ClusterView | None) -> None:
        if self._stop.is_set():
            return
        owns, generation = self._ownership.owns, self._ownership.generation
        if generation != self._generation:
            # Only the topic knows what an earlier owner left there, and so which tombstones are due.
            self._digests = dict.fromkeys(filter(owns, self._keys_in_topic()), _UNKNOWN)
            self._generation, scraped = generation, None  # the earlier owner may have published a later view
        view, gone = scraped or self._live.view(), set(self._digests)
        self._live.keep_sums(view)
        for kind, name, record in _subjects(view):
            key = state_key(kind, name)
            if owns(key):
                if self._is_interrupted():
                    return
                gone.discard(key)
                digest = hash(encode(record))
                if self._digests.get(key) != digest:
                    self._digests[key] = digest
                    self._send(key, encode(_message(self._settings.cluster, view.now, kind, name, record)))
        for key in gone:
            if self._is_interrupted():
                return
            del self._digests[key]
            self._send(key, None)
        self._wait_for_receipts()

    def _is_interrupted(self) -> bool:
        return self._stop.is_set() or self._ownership.generation != self._generation

    def _send(self, key: str, value: bytes | None) -> None:
        self._producer.send(STATE, key, value, partial(self._on_receipt, key))
        self._in_flight += 1
        if self._in_flight >= _MOST_IN_FLIGHT:
            self._wait_for_receipts()

    def _wait_for_receipts(self) -> None:
        while not self._producer.flush(0.2) and not self._stop.is_set():
            pass
        self._in_flight = 0

    def _on_receipt(self, key: str, receipt: Receipt) -> None:
        if isinstance(receipt, TransportError):
            self._digests[key] = _UNKNOWN
            self._fail(receipt)

    def _fail(self, error: TransportError) -> None:
        self._live.state_errors += 1
        self._log_error(error)

    def _keys_in_topic(self) -> set[str]:
        keys: set[str] = set()
        with self._transport.reader(group_id(self._settings.cluster, "serve"), patience=_READ_PATIENCE_S) as reader:
            partitions = reader.partitions(STATE)
            # With as many partitions as the samples topic, a key is in the partition by which it is owned.
            if len(partitions) == self._ownership.partition_count:
                partitions = [partition for partition in partitions if partition[1] in self._ownership.partitions]
            for message in reader.read_spans({partition: reader.span(partition) for partition in partitions}):
                if self._stop.is_set():
                    break
                key = (message.key or b"").decode(errors="replace")
                (keys.discard if message.value is None else keys.add)(key)
        return keys


def _subjects(view: ClusterView) -> Iterator[tuple[str, str, NodeState | JobState | GroupState]]:
    yield from (("node", name, state) for name, state in view.node_states.items())
    for kind in ("user", "account", "queue"):
        yield from ((kind, name, state) for name, state in view.groups[kind].items())
    yield from (("job", job_id, state) for job_id, state in view.job_states.items())


def _message(cluster: str, now: int, kind: str, name: str, record: object) -> StateMessage:
    field = kind if kind in ("node", "job") else "group"
    return StateMessage(v=1, cluster=cluster, ts=now, kind=kind, name=name, **{field: record})  # type: ignore[arg-type]
