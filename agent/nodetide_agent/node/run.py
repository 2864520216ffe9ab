"""The agent's loop: take a sample on each tick, and hand it over for delivery."""

import contextlib
import logging
import math
import os
import threading
import time
import zlib

from nodetide_agent.node.delivery.delivery_thread import DeliveryThread
from nodetide_agent.node.delivery.entry import SpoolEntry, seconds_since_boot
from nodetide_agent.node.sampler import Sampler
from nodetide_runtime.paths import state_directory
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)


def node_name(settings: Settings) -> str:
    return settings.agent.node or os.uname().nodename.partition(".")[0]


def spool_folder(settings: Settings) -> str:
    # Nodes often share a home folder, so the default names the node.
    default = os.path.join(state_directory(), "spool", node_name(settings).replace("/", "_"))
    return os.path.expanduser(settings.agent.spool or default)


def new_sampler(settings: Settings) -> Sampler:
    return Sampler(settings, node_name(settings), state_dir=spool_folder(settings))


def first_pause(node: str, interval: float, wall_clock: float) -> float:
    """Return the time from the first sample to this node's own moment in the interval.

    The moment comes from the node's name, so agents that start together do not send together.
    """
    moment = zlib.crc32(node.encode()) / 2**32 * interval
    return (moment - wall_clock - interval / 2) % interval + interval / 2


def next_tick(tick: float, interval: float, now: float) -> float:
    """Keep to the grid that `tick` is on. Ticks that were missed are skipped, never bunched."""
    return tick + interval * max(1, math.ceil((now - tick) / interval + 0.25))


def run_agent(settings: Settings, stop: threading.Event, sampler: Sampler | None = None) -> None:
    """Sample and deliver until `stop` is set. A `sampler` that is given is closed at the end, too."""
    node, interval, folder = node_name(settings), settings.agent.interval, spool_folder(settings)
    epoch = os.urandom(6).hex()
    with (
        contextlib.closing(sampler or new_sampler(settings)) as source,
        contextlib.closing(DeliveryThread(settings, folder)) as delivery,
    ):
        log.info("sampling %s every %g s for %s; spool %s", node, interval, delivery.destination, folder)
        tick = time.monotonic() + first_pause(node, interval, time.time()) - interval
        seq = 0
        while True:
            taken = seconds_since_boot()
            entry = SpoolEntry.of(source.take(epoch, seq), taken)
            seq += 1
            now = time.monotonic()
            tick = next_tick(tick, interval, now)
            delivery.submit(entry)  # last, so that the delivery thread does not wake only to wait for this thread
            if stop.wait(tick - now):
                return
