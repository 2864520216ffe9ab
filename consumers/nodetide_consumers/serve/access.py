"""Who is asking, and which routes they may use. A route is for administrators unless it says otherwise."""

import asyncio
import hmac
import ipaddress
import os
from base64 import b64encode
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from nodetide_consumers.serve.host_names import HostNames
from nodetide_consumers.serve.local_users import LocalUser, is_on_unix_socket, local_user
from nodetide_runtime.secrets import read_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.serve import ServeSettings

HandlerT = TypeVar("HandlerT", bound=Callable[..., Any])


class Caller(NamedTuple):
    name: str | None
    """None for someone who came with the token or the password, or whom the server does not ask."""
    role: Literal["administrator", "user", "scraper"]
    is_known: bool = True
    """False where the server lets in anyone. Such a caller sees every job, but nobody's folders or address."""


_UNNAMED_ADMINISTRATOR = Caller(None, "administrator")
_CALLER = web.RequestKey[Caller]("caller")
_AUDIENCE = "nodetide_audience"
_FORWARDING_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")


def for_users(handler: HandlerT) -> HandlerT:
    """Open a route to every identified user. Its handler must limit its answer to `viewer(request)`."""
    setattr(handler, _AUDIENCE, "users")
    return handler


def for_scrapers(handler: HandlerT) -> HandlerT:
    """Open a route to the accounts in `serve.scrapers`, beside administrators."""
    setattr(handler, _AUDIENCE, "scrapers")
    return handler


def for_anyone(handler: HandlerT) -> HandlerT:
    """Open a route that reveals no data, such as a health probe, to clients with no credentials."""
    setattr(handler, _AUDIENCE, "anyone")
    return handler


def caller(request: web.Request) -> Caller:
    return request[_CALLER]


def viewer(request: web.Request) -> str | None:
    """Return the user to whose jobs the answer must be limited, or None for someone who sees all."""
    who = caller(request)
    return who.name if who.role == "user" else None


class AccessControl:
    """Applies the settings for authentication and privacy to every request.

    With `public`, a server without credentials answers anyone, as prometheus-slurm-exporter does.
    """

    def __init__(self, settings: ServeSettings, *, public: bool = False) -> None:
        self._settings = settings
        self._credentials = _accepted_credentials(settings)
        try:
            self._proxies = [ipaddress.ip_network(address, strict=False) for address in settings.proxy_addresses]
        except ValueError as error:
            raise NodetideError(f"bad value for serve.proxy_addresses: {error}") from None
        _refuse_settings_that_do_nothing(settings, bool(self._credentials))
        self._is_open = not self.authenticates and (public or settings.insecure or settings.trust_local_users)
        self._identifies_local_users = not (self._credentials or self._is_open or public)
        self._host_names = None if self._credentials or public else HostNames(settings)
        self._local_users: WeakKeyDictionary[object, LocalUser] = WeakKeyDictionary()

    @property
    def authenticates(self) -> bool:
        """Whether a client on another machine has to say who it is."""
        return bool(self._credentials) or self._settings.privacy

    def middleware(self) -> Middleware:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            audience = getattr(request.match_info.handler, _AUDIENCE, "administrators")
            if audience != "anyone":
                self._check_host(request)
                who = request[_CALLER] = await self._identify(request)
                if who.role == "scraper" and audience != "scrapers":
                    raise web.HTTPForbidden(text=f"{who.name} is in serve.scrapers, and may read only /metrics")
                if who.role == "user" and audience != "users" and not request.match_info.http_exception:
                    setting = "serve.scrapers or serve.admins" if audience == "scrapers" else "serve.admins"
                    raise web.HTTPForbidden(
                        text=f"this route is for administrators, and {who.name} is not in {setting}"
                    )
            return await handler(request)

        return check

    def _check_host(self, request: web.Request) -> None:
        if self._host_names is None or is_on_unix_socket(request) or self._is_from_proxy_address(request):
            return
        if not self._host_names.knows(host := request.headers.get("Host")):
            raise web.HTTPMisdirectedRequest(text=f"this server is not known as {host}: add that to serve.host_names")

    async def _identify(self, request: web.Request) -> Caller:
        if self._is_open:
            return Caller(None, "administrator", is_known=False)
        settings, on_socket = self._settings, is_on_unix_socket(request)
        is_proxy = self._is_from_proxy_address(request)
        may_be_local = (on_socket and settings.privacy) or (self._identifies_local_users and not is_proxy)
        peer = await self._local_user(request) if may_be_local else None
        is_proxy = is_proxy or (on_socket and peer is not None and peer.name == settings.proxy_user)
        # Prefer the user that the proxy names, since the Authorization header may be the proxy's own.
        if is_proxy and (named := self._named_by_proxy(request)):
            return Caller(named, "administrator" if named in settings.admins else "user")
        if self._has_credentials(request):
            return _UNNAMED_ADMINISTRATOR
        if peer is not None:
            return self._local_caller(peer, request, is_proxy)
        if not self.authenticates:
            raise web.HTTPForbidden(text="cannot tell which user of this machine is asking: set serve.token_file")
        scheme = "Basic" if "basic" in self._credentials else "Bearer"
        wrong = "wrong token or password" if "Authorization" in request.headers else "credentials are needed"
        raise web.HTTPUnauthorized(text=wrong, headers={"WWW-Authenticate": f'{scheme} realm="nodetide"'})

    async def _local_user(self, request: web.Request) -> LocalUser | None:
        connection = request.transport
        if connection is None:
            return None
        # A thread does it, since the name may come from a slow directory server.
        user = self._local_users.get(connection) or await asyncio.to_thread(local_user, request)
        if user is not None:
            self._local_users[connection] = user
        return user

    def _local_caller(self, peer: LocalUser, request: web.Request, is_proxy: bool) -> Caller:
        settings = self._settings
        sees_all = peer.uid == 0 or peer.name in settings.admins
        if self._identifies_local_users and not is_proxy:
            # Otherwise everyone who can reach a proxy would have the rights of the account that it runs as.
            forwarded = any(header in request.headers for header in _FORWARDING_HEADERS)
            if forwarded or (settings.proxy_header in request.headers and not is_on_unix_socket(request)):
                raise web.HTTPForbidden(text="a proxy forwarded this request, and the settings name no such proxy")
            sees_all = sees_all or peer.uid == os.geteuid()
            if not sees_all and peer.name in settings.scrapers:
                return Caller(peer.name, "scraper")
        return Caller(peer.name, "administrator" if sees_all else "user")

    def _is_from_proxy_address(self, request: web.Request) -> bool:
        remote = request.remote
        return bool(remote) and any(ipaddress.ip_address(remote or "") in network for network in self._proxies)

    def _named_by_proxy(self, request: web.Request) -> str | None:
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


def _refuse_settings_that_do_nothing(settings: ServeSettings, has_credentials: bool) -> None:
    if not settings.privacy and (settings.proxy_addresses or settings.proxy_user):
        raise NodetideError("serve.proxy_addresses and proxy_user do nothing without serve.privacy = true")
    if (
        settings.admins
        and not settings.privacy
        and (has_credentials or settings.insecure or settings.trust_local_users)
    ):
        raise NodetideError("serve.admins does nothing without serve.privacy = true: whoever is let in sees all")
    if settings.privacy and has_credentials and not (settings.proxy_addresses or settings.socket):
        raise NodetideError("serve.privacy needs a way to identify users: set serve.socket or serve.proxy_addresses")
    if settings.trust_local_users and (settings.privacy or has_credentials):
        raise NodetideError("serve.trust_local_users does nothing beside serve.privacy, a token or a password")
