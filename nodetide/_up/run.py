"""Starts the roles, watches them, and stops them in an order that loses nothing."""

import contextlib
import fcntl
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nodetide._running_up import announce_up
from nodetide._store import store_of, store_url_in
from nodetide._up import roles
from nodetide._up.children import Children
from nodetide._up.pacing import wait_until_stored
from nodetide_agent.simulator.fleet import simulated_name
from nodetide_runtime.addresses import Address
from nodetide_runtime.transport import transport_for
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import FINDINGS

log = logging.getLogger(__name__)

_CONSUMERS = {"sink": roles.sink, "serve": roles.serve, "detect": roles.detect}
_PAST_SAMPLES = 24_000
_PRESENT_MS, _LONGEST_WAIT_S = 30_000, 60
_PAST_INTERVAL_S = 120
_SHORTEST_PAST_S, _LONGEST_PAST_S = 1800, 4 * 3600


def run_up(
    settings: Settings, data: str, stop: threading.Event, *, simulate: bool, on_ready: Callable[[Settings], None]
) -> None:
    producers = {"simulate": roles.simulate} if simulate else {"agent": roles.agent, "poll": roles.poll}
    with contextlib.ExitStack() as stack:
        stack.enter_context(_hold_folder(data))
        children = Children(data, stop)
        address = _free_address(settings.serve.listen)
        settings = _settle(settings, data, address, simulate)
        asked = settings
        if _prepare(settings) and simulate:
            settings = _with_a_past(settings)
        try:
            for name, role in (_CONSUMERS | producers).items():
                children.start(name, role, settings)
            while not _answers(address) and not stop.wait(0.05):
                children.raise_if_failed()
            stack.enter_context(announce_up(settings))
            if settings is not asked:
                _wait_for_the_present(settings, children, stop)
            on_ready(settings)
            while not stop.wait(0.5):
                children.raise_if_failed()
        finally:
            children.stop(*producers, "detect", "serve")
            if children.is_running("sink"):
                wait_until_stored(settings)
            children.stop("sink")


def _with_a_past(settings: Settings) -> Settings:
    """Give a new fleet as much history as its roles take in within half a minute, unless the settings say otherwise."""
    options = settings.simulate
    past = min(_LONGEST_PAST_S, _PAST_SAMPLES // options.nodes * _PAST_INTERVAL_S)
    if options.past or options.past_interval or options.duration or past < _SHORTEST_PAST_S:
        return settings
    return replace(settings, simulate=replace(options, past=past, past_interval=_PAST_INTERVAL_S))


def _wait_for_the_present(settings: Settings, children: Children, stop: threading.Event) -> None:
    """Until the past has been played, every node looks silent, which is no first sight for a newcomer."""
    log.info("simulating the last %.1f hours first", settings.simulate.past / 3600)
    deadline = time.monotonic() + _LONGEST_WAIT_S
    with store_of(settings, read_only=True) as store:
        while (store.jobs_seen() or 0) < now_ms() - _PRESENT_MS and time.monotonic() < deadline and not stop.wait(0.2):
            children.raise_if_failed()


def _prepare(settings: Settings) -> bool:
    """Make the tables and the topics, which some roles read at their start. Return whether the history is new."""
    transport = transport_for(settings, "up")
    with store_of(settings, read_only=False) as store:
        created = {topic.name for topic in transport.create_topics() if topic.created}
        # The history may be older than the log. The detector can only resolve the findings that the topic holds.
        if FINDINGS.name(settings.cluster) in created and (findings := store.open_findings()):
            with contextlib.closing(transport.producer()) as producer:
                producer.deliver(FINDINGS, ((finding.id, encode(finding)) for finding in findings))
        return store.jobs_seen() is None


@contextlib.contextmanager
def _hold_folder(data: str) -> Iterator[None]:
    try:
        os.makedirs(data, 0o700, exist_ok=True)
        lock = os.open(os.path.join(data, "up.lock"), os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise NodetideError(f"cannot keep data in {data}: {error.strerror}; give --data DIR") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NodetideError(f"another `nodetide up` is using {data}: stop it, or give --data DIR") from None
        yield
    finally:
        os.close(lock)


def _free_address(listen: str) -> Address:
    """Fail before anything starts if the address is taken, and turn port 0 into a real one."""
    address = Address.parse(listen, "the address to listen on")
    with address.listen("give --listen HOST:PORT") as probe:
        return address._replace(port=probe.getsockname()[1])


def _settle(settings: Settings, data: str, address: Address, simulate: bool) -> Settings:
    """Fill in all that the roles must agree on."""
    log_file = None if settings.kafka.brokers else settings.local_log.file or os.path.join(data, "log.db")
    return replace(
        settings,
        cluster=simulated_name(settings.cluster) if simulate else settings.cluster,
        store=settings.store or store_url_in(data),
        server=f"{'https' if settings.serve.tls_cert_file else 'http'}://{address.from_here}",
        health_listen=None,  # three roles cannot share one port
        serve=replace(settings.serve, listen=str(address)),
        local_log=replace(settings.local_log, file=log_file and os.path.abspath(os.path.expanduser(log_file))),
        agent=replace(settings.agent, spool=settings.agent.spool or os.path.join(data, "spool", settings.cluster)),
        poll=replace(
            settings.poll,
            checkpoint=settings.poll.checkpoint or os.path.join(data, f"checkpoint-{settings.cluster}.json"),
        ),
    )


def _answers(address: Address) -> bool:
    try:
        socket.create_connection(address.from_here, timeout=1).close()
    except OSError:
        return False
    return True
