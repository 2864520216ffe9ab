"""Which user of this machine is at the other end of a connection, according to the kernel."""

import ipaddress
import pwd
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

_PEER_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_ESTABLISHED = "01"
# The kernel can skip a row when other sockets open or close while the table is being read.
_READS = 3


class LocalUser(NamedTuple):
    uid: int
    name: str


def is_on_unix_socket(request: web.Request) -> bool:
    connection = request.get_extra_info("socket")
    return connection is not None and connection.family == socket.AF_UNIX


def local_user(request: web.Request) -> LocalUser | None:
    """Return None if the client is not on this machine, or has hung up. It blocks, so call it in a thread."""
    uid = None
    with suppress(OSError):
        if connection := request.get_extra_info("socket"):
            if connection.family == socket.AF_UNIX:
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
                uid = _PEER_CREDENTIALS.unpack(credentials)[1]
            else:
                uid = owner_of_client(connection.getpeername()[:2], connection.getsockname()[:2])
    if uid is None:
        return None
    try:
        return LocalUser(uid, pwd.getpwuid(uid).pw_name)
    except KeyError:
        return LocalUser(uid, str(uid))


def owner_of_client(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """Return the uid that holds the client's end of an established loopback connection.

    psutil cannot tell this: it names a socket's process and not its user, and the service may not see other users'
    processes.
    """
    if not _plain(client[0]).is_loopback:
        return None
    for _ in range(_READS):
        # A client may reach an IPv4 address from an IPv6 socket.
        for table in ("tcp", "tcp6") if _plain(client[0]).version == 4 else ("tcp6",):
            wanted = [_as_in_table(table, *client), _as_in_table(table, *server), _ESTABLISHED]
            with suppress(FileNotFoundError), open(f"/proc/net/{table}", encoding="ascii") as rows:
                for cells in (row.split() for row in rows if wanted[0] in row):
                    # A socket that its owner has closed has no inode, and shows as root's.
                    if cells[1:4] == wanted and cells[9] != "0":
                        return int(cells[7])
    return None


def _plain(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address


def _as_in_table(table: str, host: str, port: int) -> str:
    """The kernel prints an address as 32-bit words in this machine's byte order."""
    address = _plain(host)
    if table == "tcp6" and address.version == 4:
        address = ipaddress.IPv6Address(f"::ffff:{address}")
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address.packed)) + f":{port:04X}"
