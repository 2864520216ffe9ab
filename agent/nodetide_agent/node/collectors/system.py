"""What the machine is, and how long it has been up."""

import os
from glob import escape, glob

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.files import KernelFile, amount, is_live, read_if_possible
from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import Uname


def count_sockets(root: str) -> int | None:
    paths = glob(f"{escape(root)}/sys/devices/system/cpu/cpu[0-9]*/topology/physical_package_id")
    return len({read_if_possible(path) for path in paths}) or None


def read_uname(root: str) -> Uname | None:
    if is_live(f"{root}/proc"):
        system = os.uname()
        return Uname(
            sysname=system.sysname,
            release=clean_text(system.release),
            machine=system.machine,
            nodename=clean_text(system.nodename),
        )
    sysname, release, machine = (
        clean_text(read_if_possible(f"{root}/proc/sys/kernel/{name}").strip())
        for name in ("ostype", "osrelease", "arch")
    )
    return Uname(sysname=sysname, release=release, machine=machine) if sysname and release else None


class System:
    def __init__(self, root: str) -> None:
        self._uptime = KernelFile(f"{root}/proc/uptime")
        self._uname = read_uname(root)
        self._sockets = count_sockets(root)

    def read(self, now: float) -> SampleFields:
        return {"uptime": amount(self._uptime.read().split()[0]), "uname": self._uname, "sockets": self._sockets}
