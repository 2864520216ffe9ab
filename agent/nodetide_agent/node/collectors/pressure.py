"""Pressure stall information."""

import errno

from nodetide_agent.node.collectors.protocol import SampleFields
from nodetide_agent.node.files import KernelFile, amount
from nodetide_schemas.sample import Pressure

RESOURCES = ("cpu", "memory", "io")


def parse_pressure(cpu: bytes, memory: bytes, io: bytes) -> Pressure:
    """Take the kernel's ten-second averages from its three files."""
    return Pressure(
        cpu=_share(cpu, b"some avg10="),
        mem=_share(memory, b"some avg10="),
        mem_full=_share(memory, b"full avg10="),
        io=_share(io, b"some avg10="),
        io_full=_share(io, b"full avg10="),
    )


def _share(content: bytes, key: bytes) -> float | None:
    _, found, rest = content.partition(key)
    return min(round(amount(rest.partition(b" ")[0]) / 100, 4), 1.0) if found else None


class NodePressure:
    def __init__(self, root: str) -> None:
        self._files = [KernelFile(f"{root}/proc/pressure/{resource}") for resource in RESOURCES]

    def read(self, now: float) -> SampleFields:
        try:
            return {"pressure": parse_pressure(*[file.read() for file in self._files])}
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:  # built in but switched off, as on RHEL
                raise FileNotFoundError from None
            raise
