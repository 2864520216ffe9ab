"""Waiting for the readers of `up`: the simulator for the slowest of them, and `up` itself for the sink as it stops."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from nodetide._store import store_of
from nodetide_consumers.sinks.run import sink_group
from nodetide_runtime.transport import Reader, TransportError, transport_for
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, Topic, group_id

# A sample is about 3 KiB, so this many are a small part of the log, which therefore never drops an unread one.
_UNREAD_FOR_EACH_MIB = 20
_MOST_UNREAD = 10_000
_CHECK_EVERY_S = 0.1
_ANSWER_WITHIN_S = 2.0
_DRAIN_WITHIN_S = 10.0


def _watch(settings: Settings, group: str) -> Reader:
    return transport_for(settings, "up").reader(group, patience=_ANSWER_WITHIN_S)


def _sink_group(settings: Settings) -> str:
    with store_of(settings, read_only=True) as store:
        return sink_group(settings.cluster, store.id)


@contextlib.contextmanager
def pacer(settings: Settings, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """Yield a function that returns once the slowest reader is near enough."""
    groups = (_sink_group(settings), group_id(settings.cluster, "serve"), group_id(settings.cluster, "detect"))
    allowed = min(_MOST_UNREAD, int(settings.local_log.mib * _UNREAD_FOR_EACH_MIB))
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(_watch(settings, group)) for group in groups]
        checked = 0.0

        def pace() -> None:
            nonlocal checked
            # A small log could fill between two checks.
            if allowed == _MOST_UNREAD and time.monotonic() - checked < _CHECK_EVERY_S:
                return
            for watcher in watchers:
                while _is_behind(watcher, [SAMPLES], allowed) and not stop.wait(_CHECK_EVERY_S):
                    pass
            checked = time.monotonic()

        yield pace


def wait_until_stored(settings: Settings) -> None:
    """Give the sink a moment to finish, so that the history is whole. What it leaves waits for the next start."""
    deadline = time.monotonic() + _DRAIN_WITHIN_S
    with _watch(settings, _sink_group(settings)) as sink:
        while _is_behind(sink, [SAMPLES, JOBS, FINDINGS], 0) and time.monotonic() < deadline:
            time.sleep(_CHECK_EVERY_S)


def _is_behind(watcher: Reader, topics: Sequence[Topic], allowed: int) -> bool:
    try:
        return watcher.group_lag(topics).behind > allowed
    except TransportError:
        return True
