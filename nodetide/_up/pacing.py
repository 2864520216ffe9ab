"""Keeps the embedded broker, which holds little and forgets, from dropping what has not been read."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from confluent_kafka import KafkaException

from nodetide._store import store_of
from nodetide_consumers.sinks.run import sink_group
from nodetide_consumers.streams.lag import GroupLag
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS, JOBS, SAMPLES, group_id

log = logging.getLogger(__name__)

# The broker keeps 20 MiB of a topic, which is about 10,000 compressed samples of 8 jobs.
_MOST_UNREAD = 5000
_CHECK_EVERY_S = 0.1
_DRAIN_WITHIN_S = 10.0


def _sink_group(settings: Settings) -> str:
    with store_of(settings, read_only=True) as store:
        return sink_group(settings.cluster, store.id)


@contextlib.contextmanager
def pacer(settings: Settings, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """Yield a function that returns once the slowest reader is near enough."""
    groups = (_sink_group(settings), group_id(settings.cluster, "serve"), group_id(settings.cluster, "detect"))
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(GroupLag(settings, group, [SAMPLES])) for group in groups]
        checked = 0.0

        def pace() -> None:
            nonlocal checked
            if time.monotonic() - checked < _CHECK_EVERY_S:
                return
            for reader in readers:
                while _is_behind(reader, _MOST_UNREAD) and not stop.wait(_CHECK_EVERY_S):
                    pass
            checked = time.monotonic()

        yield pace


def wait_until_stored(settings: Settings) -> None:
    """Give the sink time to store all that was published, since it will be gone with the broker."""
    deadline = time.monotonic() + _DRAIN_WITHIN_S
    with GroupLag(settings, _sink_group(settings), [SAMPLES, JOBS, FINDINGS]) as sink:
        while _is_behind(sink, 0):
            if time.monotonic() > deadline:
                with contextlib.suppress(KafkaException):
                    log.warning("%d messages were not stored in time, and may be lost", sink.position().behind)
                return
            time.sleep(_CHECK_EVERY_S)


def _is_behind(reader: GroupLag, allowed: int) -> bool:
    try:
        return reader.position().behind > allowed
    except KafkaException:
        return True
