"""Runs an aiohttp application in a thread of its own, on the addresses that the settings name."""

import asyncio
import logging
import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from nodetide_runtime.addresses import Address
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.serve import ServeSettings

log = logging.getLogger(__name__)


def check_exposure(settings: ServeSettings, authenticates: bool) -> None:
    """Refuse to show every job to the network unless the settings explicitly allow it."""
    if Address.parse(settings.listen, "serve.listen").is_loopback() or settings.insecure:
        return
    if not authenticates:
        raise NodetideError(
            f"listening on {settings.listen} would show every job to anyone who can connect: "
            "set serve.token_file, or serve.username and serve.password_file, or else serve.insecure = true"
        )
    if not settings.tls_cert_file:
        log.warning("credentials will cross the network unencrypted: set serve.tls_cert_file")


@contextmanager
def listening(app: web.Application, settings: ServeSettings) -> Iterator[None]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="http", daemon=True)
    thread.start()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0, handler_cancellation=True)
    try:
        asyncio.run_coroutine_threadsafe(_start(runner, settings), loop).result()
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(runner: web.AppRunner, settings: ServeSettings) -> None:
    address = Address.parse(settings.listen, "serve.listen")
    tls = _tls_context(settings)
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
    except OSError as error:
        raise address.cannot_listen(error, "choose another address") from None
    if settings.socket:
        try:
            _refuse_if_in_use(settings.socket)
            await web.UnixSite(runner, settings.socket).start()
            os.chmod(settings.socket, 0o666)
        except OSError as error:
            raise NodetideError(f"cannot listen on serve.socket {settings.socket}: {error.strerror or error}") from None
    log.info("listening on %s://%s", "https" if tls else "http", address._replace(port=runner.addresses[0][1]))


def _refuse_if_in_use(path: str) -> None:
    """Refuse a path at which a server is listening. asyncio would replace its socket, and cut that server off."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError, ConnectionRefusedError):
        probe.settimeout(1)
        probe.connect(path)
        raise NodetideError(f"another server is listening on serve.socket {path}")


def _tls_context(settings: ServeSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert_file:
        if settings.tls_key_file:
            raise NodetideError("serve.tls_key_file is set without serve.tls_cert_file")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # The empty password stops OpenSSL from asking for one on the terminal.
        context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
    except OSError as error:
        files = " and ".join(filter(None, (settings.tls_cert_file, settings.tls_key_file)))
        raise NodetideError(f"cannot load a PEM certificate and its unencrypted key from {files}: {error}") from None
    return context
