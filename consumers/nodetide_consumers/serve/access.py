"""Who is asking, and which routes they may use. A route is for administrators unless it says otherwise."""

import asyncio
import hmac
import ipaddress
import pwd
import socket
import struct
from base64 import b64encode
from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from nodetide_runtime.secrets import read_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.serve import ServeSettings

HandlerT = TypeVar("HandlerT", bound=Callable[..., Any])

_VIEWER = web.RequestKey[str | None]("viewer")
_AUDIENCE = "nodetide_audience"
_PEER_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def for_users(handler: HandlerT) -> HandlerT:
    """Open a route to every identified user. Its handler must limit its answer to `viewer(request)`."""
    setattr(handler, _AUDIENCE, "users")
    return handler


def for_anyone(handler: HandlerT) -> HandlerT:
    """Open a route that reveals no data, such as a health probe, to clients with no credentials."""
    setattr(handler, _AUDIENCE, "anyone")
    return handler


def viewer(request: web.Request) -> str | None:
    """Return the user to whose jobs the answer must be limited, or None for someone who sees all."""
    return request[_VIEWER]


class AccessControl:
    """Applies the settings for authentication and privacy to every request."""

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self._credentials = _accepted_credentials(settings)
        try:
            self._proxies = [ipaddress.ip_network(address, strict=False) for address in settings.proxy_addresses]
        except ValueError as error:
            raise NodetideError(f"bad value for serve.proxy_addresses: {error}") from None
        if not settings.privacy and (self._proxies or settings.proxy_user or settings.admins):
            raise NodetideError("serve.proxy_addresses, proxy_user and admins do nothing without serve.privacy = true")
        if settings.privacy and not (self._proxies or settings.socket):
            raise NodetideError(
                "serve.privacy needs a way to identify users: set serve.socket or serve.proxy_addresses"
            )

    @property
    def authenticates(self) -> bool:
        return bool(self._credentials) or self._settings.privacy

    def middleware(self) -> Middleware:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            audience = getattr(request.match_info.handler, _AUDIENCE, "administrators")
            if audience != "anyone":
                request[_VIEWER] = await self._identify(request)
                if request[_VIEWER] is not None and audience != "users" and not request.match_info.http_exception:
                    raise web.HTTPForbidden(text="this route is for administrators")
            return await handler(request)

        return check

    async def _identify(self, request: web.Request) -> str | None:
        if not self.authenticates:
            return None
        privacy = self._settings.privacy
        uid = _peer_uid(request) if privacy else None
        # Look the name up in a thread, since it may come from a slow directory server.
        peer = None if uid is None else await asyncio.to_thread(_user_name, uid)
        # Prefer the user that the proxy names, since the Authorization header may be the proxy's own.
        if privacy and (named := self._named_by_proxy(request, peer)):
            return None if named in self._settings.admins else named
        if self._has_credentials(request):
            return None
        if peer is not None:
            return None if uid == 0 or peer in self._settings.admins else peer
        scheme = "Basic" if "basic" in self._credentials else "Bearer"
        wrong = "wrong token or password" if "Authorization" in request.headers else "credentials are needed"
        raise web.HTTPUnauthorized(text=wrong, headers={"WWW-Authenticate": f'{scheme} realm="nodetide"'})

    def _named_by_proxy(self, request: web.Request, peer: str | None) -> str | None:
        if peer is not None:
            if peer != self._settings.proxy_user:
                return None
        elif not request.remote or not any(ipaddress.ip_address(request.remote) in net for net in self._proxies):
            return None
        names = request.headers.getall(self._settings.proxy_header, [])
        if len(names) > 1 or (names and not names[0]):
            raise web.HTTPUnauthorized(text=f"the proxy must name one user in {self._settings.proxy_header}")
        return names[0] if names else None

    def _has_credentials(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        expected = self._credentials.get(scheme.lower())
        return expected is not None and hmac.compare_digest(given.strip().encode(errors="replace"), expected)


def _accepted_credentials(settings: ServeSettings) -> dict[str, bytes]:
    """Return what the Authorization header must hold, by scheme."""
    token = read_secret("serve.token", settings.token, settings.token_file)
    password = read_secret("serve.password", settings.password, settings.password_file)
    if bool(settings.username) != bool(password):
        raise NodetideError("basic authentication needs both serve.username and serve.password_file")
    credentials = {"bearer": token.strip().encode()} if token else {}
    if credentials and not credentials["bearer"]:
        raise NodetideError("serve.token is blank")
    if password:
        credentials["basic"] = b64encode(f"{settings.username}:{password}".encode())
    return credentials


def _peer_uid(request: web.Request) -> int | None:
    connection = request.get_extra_info("socket")
    if connection is None or connection.family != socket.AF_UNIX:
        return None
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return int(_PEER_CREDENTIALS.unpack(credentials)[1])


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
