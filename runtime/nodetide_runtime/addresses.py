"""Addresses to listen on, written as HOST:PORT."""

import contextlib
import errno
import ipaddress
import os
import socket
from typing import NamedTuple

from nodetide_schemas.errors import NodetideError

_LOOPBACK_OF = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str, setting: str) -> "Address":
        """Read `HOST:PORT`, `[IPV6]:PORT` or `:PORT`. `setting` names it in errors."""
        host, colon, port = text.strip().rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 65536):
            raise NodetideError(f"{setting} must be HOST:PORT, or :PORT for every interface, not {text!r}")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def from_here(self) -> "Address":
        """The address by which this machine reaches what listens on this one."""
        return self._replace(host=_LOOPBACK_OF.get(self.host, self.host))

    def is_loopback(self) -> bool:
        try:
            found = socket.getaddrinfo(self.host, self.port) if self.host else []
        except (OSError, UnicodeError) as error:
            raise NodetideError(f"cannot listen on {self}: {error}") from None
        return bool(found) and all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)

    def listen(self, cure: str) -> socket.socket:
        """Return a listening socket. If that fails, the error ends with `cure`."""
        both = not self.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in self.host else socket.AF_INET
        try:
            return socket.create_server(self, family=family, dualstack_ipv6=both)
        except (OSError, UnicodeError) as error:
            raise self.cannot_listen(error, cure) from None

    def cannot_listen(self, error: Exception, cure: str) -> NodetideError:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number and number > 0 else str(error).partition(" (while")[0]
        holder = _listener_on(self.port) if number == errno.EADDRINUSE else None
        return NodetideError(f"cannot listen on {self}: {reason}; {cure}" + (f", or stop {holder}" if holder else ""))


def _listener_on(port: int) -> str | None:
    """Name the process that listens on a port, if this user may see it."""
    import psutil  # only needed on the way to an error

    with contextlib.suppress(psutil.Error, OSError):
        for connection in psutil.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.pid and connection.laddr[1:] == (port,):
                return f"process {connection.pid} ({psutil.Process(connection.pid).name()!r})"
    return None
