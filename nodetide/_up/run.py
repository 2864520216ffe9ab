"""Starts the roles, watches them, and stops them in an order that loses nothing."""

import contextlib
import fcntl
import os
import socket
import threading
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nodetide._running_up import announce_up
from nodetide._store import embedded_store_url, store_of
from nodetide._up import roles
from nodetide._up.broker import embedded_broker
from nodetide._up.children import Children
from nodetide._up.pacing import wait_until_stored
from nodetide_agent.simulator.fleet import simulated_name
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

_CONSUMERS = {"sink": roles.sink, "serve": roles.serve, "detect": roles.detect}


def run_up(
    settings: Settings, data: str, stop: threading.Event, *, simulate: bool, on_ready: Callable[[Settings], None]
) -> None:
    producers = {"simulate": roles.simulate} if simulate else {"agent": roles.agent, "poll": roles.poll}
    with contextlib.ExitStack() as stack:
        stack.enter_context(_hold_folder(data))
        address = _free_address(settings.serve.listen)
        settings = _settle(settings, data, address, simulate)
        store_of(settings, read_only=False).close()  # makes the tables, which some roles read at their start
        if not settings.kafka.brokers:
            brokers = stack.enter_context(embedded_broker(settings.cluster))
            settings = replace(settings, kafka=replace(settings.kafka, brokers=brokers, embedded=True))
        create_topics(settings)
        children = Children(settings)
        try:
            for name, role in (_CONSUMERS | producers).items():
                children.start(name, role)
            while not _answers(address) and not stop.wait(0.05):
                children.raise_if_failed()
            stack.enter_context(announce_up(settings))
            on_ready(settings)
            while not stop.wait(0.5):
                children.raise_if_failed()
        finally:
            children.stop(*producers, "detect", "serve")
            if settings.kafka.embedded and children.is_running("sink"):
                wait_until_stored(settings)
            children.stop("sink")


@contextlib.contextmanager
def _hold_folder(data: str) -> Iterator[None]:
    try:
        os.makedirs(data, exist_ok=True)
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


def _free_address(listen: str) -> tuple[str, int]:
    """Fail before anything starts if the address is taken, and turn port 0 into a real one."""
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isdecimal():
        raise NodetideError(f"cannot listen on {listen!r}: write HOST:PORT")
    host = host.strip("[]")
    try:
        with socket.create_server(
            (host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as probe:
            return host, probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise NodetideError(f"cannot listen on {listen}: {reason}; give --listen HOST:PORT") from None


def _local_host(host: str) -> str:
    return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _settle(settings: Settings, data: str, address: tuple[str, int], simulate: bool) -> Settings:
    """Fill in all that the roles must agree on."""
    host, port = address
    return replace(
        settings,
        cluster=simulated_name(settings.cluster) if simulate else settings.cluster,
        store=settings.store or embedded_store_url(data),
        server=f"{'https' if settings.serve.tls_cert_file else 'http'}://{_join(_local_host(host), port)}",
        health_listen=None,  # three roles cannot share one port
        serve=replace(settings.serve, listen=_join(host, port)),
        agent=replace(settings.agent, spool=settings.agent.spool or os.path.join(data, "spool", settings.cluster)),
        poll=replace(
            settings.poll,
            checkpoint=settings.poll.checkpoint or os.path.join(data, f"checkpoint-{settings.cluster}.json"),
        ),
    )


def _answers(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection((_local_host(address[0]), address[1]), timeout=1).close()
    except OSError:
        return False
    return True
