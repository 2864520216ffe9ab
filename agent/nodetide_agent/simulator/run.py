"""The simulator as a role: a fleet, paced against the wall clock and published."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from math import inf
from typing import BinaryIO

from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet, FleetMessage, simulated_name
from nodetide_agent.simulator.injector import check_kinds
from nodetide_agent.simulator.publisher import FleetPublisher
from nodetide_agent.simulator.timeline import to_ms
from nodetide_runtime.transport import transport_for
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

log = logging.getLogger("nodetide.simulate")

# Messages are sent a little late, in groups, to spare a wake-up for each. Their `age` says by how much.
_GATHER_S = 0.05
# In a coarse past, snapshots are this many samples apart.
_POLLS_APART = 2
_FOUND_AT_ONCE = ("node_gpu_errors", "node_gpu_degraded", "node_gpu_app_error")


def run_simulator(settings: Settings, stop: threading.Event, pace: Callable[[], None] | None = None) -> None:
    """Publish until stopped, or for `simulate.duration`. `pace` is called between bursts, and may block."""
    options, cluster = settings.simulate, simulated_name(settings.cluster)
    check_kinds(options.faults)
    transport = transport_for(replace(settings, cluster=cluster), "simulate")
    publisher = FleetPublisher(transport, options.separate_batches, stop, pace)
    with _open_truth(options.truth) if options.truth else nullcontext() as truth:
        publisher.wait_for_topics()
        if stop.is_set():
            return
        began = time.time()
        start = began - options.past
        coarse = (options.past and options.past_interval) or 0
        fleet = Fleet(
            options,
            cluster=cluster,
            start_ms=to_ms(start),
            interval=coarse or settings.agent.interval,
            poll_interval=_POLLS_APART * coarse or settings.poll.interval,
        )
        log.info("simulating %s nodes as cluster %s", f"{options.nodes:,}", cluster)
        told = 0
        for time_ms, message in _messages(fleet, settings, bool(coarse)):
            # A message is never sent before its own time, nor sooner than the speed allows.
            due = max(time_ms / 1000, began + (time_ms / 1000 - start) / (options.speed or inf))
            if due > time.time():
                publisher.flush()
                stop.wait(max(due - time.time(), 0) + _GATHER_S)
            if stop.is_set():
                break
            publisher.send(time_ms, message)
            if truth and told < len(fleet.faults):
                truth.write(b"".join(encode(fault) + b"\n" for fault in fleet.faults[told:]))
                told = len(fleet.faults)
        publisher.flush()
    log.info("published %s messages, with %s faults", f"{publisher.delivered:,}", f"{len(fleet.faults):,}")


def _messages(fleet: Fleet, settings: Settings, has_coarse_past: bool) -> Iterator[tuple[int, FleetMessage]]:
    options = settings.simulate
    if has_coarse_past:
        yield from fleet.messages(min(options.past, options.duration or inf))
        fleet.change_intervals(settings.agent.interval, settings.poll.interval)
        if options.fault_rate:
            fleet.inject_soon([kind for kind in _FOUND_AT_ONCE if kind in (options.faults or _FOUND_AT_ONCE)])
    yield from fleet.messages(options.duration or inf)


def _open_truth(path: str) -> BinaryIO:
    try:
        return open(path, "wb", buffering=0)
    except OSError as error:
        raise NodetideError(f"cannot write the truth file {path}: {error.strerror}") from None
