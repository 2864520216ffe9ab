"""The host names that a server without credentials answers to.

Any web page can point a name of its own at 127.0.0.1, and then read the answers with its visitor's rights (DNS
rebinding). The browser still sends the page's name as Host, which gives it away.
"""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from nodetide_runtime.addresses import Address
from nodetide_schemas.settings.serve import ServeSettings


class HostNames:
    def __init__(self, settings: ServeSettings) -> None:
        machine = socket.gethostname()
        own = ("localhost", machine, machine.partition(".")[0], socket.getfqdn())
        given = (Address.parse(settings.listen, "serve.listen").host, *settings.host_names)
        self._names = {_name_in(host) for host in (*own, *given)} - {""}

    def knows(self, host: str | None) -> bool:
        """Judge a Host header. Only a client that is no browser leaves it out."""
        if host is None:
            return True
        name = _name_in(host)
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True
        return name in self._names


def _name_in(host: str) -> str:
    try:
        return (urlsplit(host if "//" in host else f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""
