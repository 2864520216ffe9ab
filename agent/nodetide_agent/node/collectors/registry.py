"""The table of node-wide sources, and the reading of them all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from nodetide_agent.node.background import BackgroundReader
from nodetide_agent.node.collectors import energy, infiniband, lustre, nfs
from nodetide_agent.node.collectors.cpu import Cpu, Load
from nodetide_agent.node.collectors.disks import Disks
from nodetide_agent.node.collectors.memory import Memory, Paging
from nodetide_agent.node.collectors.network import Network
from nodetide_agent.node.collectors.pressure import NodePressure
from nodetide_agent.node.collectors.protocol import (
    LONG_INTERVAL_S,
    SELDOM_EVERY_S,
    Clock,
    Collector,
    SampleFields,
    SlowCollector,
)
from nodetide_agent.node.collectors.system import System
from nodetide_agent.node.source_health import SourceStates, describe


class OptionalSource(NamedTuple):
    """A source that few nodes have, and whose driver may hang."""

    is_present: Callable[[str], object]
    create: Callable[[str], SlowCollector]


ALWAYS: dict[str, Callable[[str], Collector]] = {
    "cpu": Cpu,
    "load": Load,
    "memory": Memory,
    "paging": Paging,
    "pressure": NodePressure,
    "network": Network,
    "disks": Disks,
    "system": System,
}
OPTIONAL = {
    "energy": OptionalSource(energy.find_zones, energy.Energy),
    "infiniband": OptionalSource(infiniband.find_ports, infiniband.Infiniband),
    "lustre": OptionalSource(lustre.find_mounts, lustre.Lustre),
    "nfs": OptionalSource(nfs.has_mounts, nfs.Nfs),
}

# At short intervals these keep their last values in between. Load and pressure are the kernel's averages anyway.
_SELDOM = {"load", "pressure", "network", "disks"}
_LOOK_AGAIN_S = 60
_PATIENCE_S = 0.25


class Collectors:
    """Reads each source apart from the others, so that a failure costs only its own values."""

    def __init__(self, root: str, optional: Mapping[str, OptionalSource], health: SourceStates, clock: Clock) -> None:
        self._root = root
        self._optional = optional
        self._health = health
        self._clock = clock
        self._frequent = {name: create(root) for name, create in ALWAYS.items() if name not in _SELDOM}
        self._seldom = {name: create(root) for name, create in ALWAYS.items() if name in _SELDOM}
        self._seldom_fields: SampleFields = {}
        self._next_seldom = self._read_at = float("-inf")
        self._readers: dict[str, BackgroundReader[SampleFields]] = {}
        self._next_look = float("-inf")

    def start(self, now: float) -> SampleFields:
        """Set the optional sources to work, and read the rest."""
        if now >= self._next_look:
            self._next_look = now + _LOOK_AGAIN_S
            self._look_for_optional_sources()
        for reader in self._readers.values():
            reader.ask()
        if now >= self._next_seldom or now - self._read_at >= LONG_INTERVAL_S:
            self._next_seldom = now + SELDOM_EVERY_S
            self._seldom_fields = self._read(self._seldom, now, {})
        self._read_at = now
        return self._read(self._frequent, now, self._seldom_fields.copy())

    def _read(self, collectors: Mapping[str, Collector], now: float, fields: SampleFields) -> SampleFields:
        for name, collector in collectors.items():
            try:
                if values := collector.read(now):
                    fields |= values
                    self._health.ok(name)
                else:
                    self._health.absent(name)
            except Exception as error:
                self._note(name, error)
        return fields

    def finish(self) -> SampleFields:
        """Return what the optional sources have answered in time."""
        fields: SampleFields = {}
        for name, reader in self._readers.items():
            try:
                if (answer := reader.answer(_PATIENCE_S)) is not None:
                    fields.update(answer)
                    self._health.ok(name)
            except Exception as error:
                self._note(name, error)
        return fields

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        self._readers.clear()
        self._frequent.clear()
        self._seldom.clear()

    def _look_for_optional_sources(self) -> None:
        for name, source in self._optional.items():
            try:
                if name not in self._readers and source.is_present(self._root):
                    self._readers[name] = BackgroundReader(name, partial(source.create(self._root).read, self._clock))
            except Exception as error:
                self._note(name, error)

    def _note(self, name: str, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            self._health.absent(name)
        else:
            self._health.failed(name, describe(error))
