"""What is wrong with a GPU, whose fault that is, and its repair."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nodetide_consumers.wording import counted
from nodetide_schemas.gpu_health import GpuHealth
from nodetide_schemas.sample import Gpu

Grade = Literal["broken", "degraded", "application"]


class Trouble(NamedTuple):
    grade: Grade
    what: str
    repair: str
    age_s: float | None = None
    """How long ago it happened. None for a state that holds now."""
    xid: int | None = None


_DISTRUST = ", and do not trust what the jobs on it computed."
_RESET = f"Drain the node and reset the GPU, or replace it if this returns{_DISTRUST}"
_REBOOT = f"Drain and reboot the node, and reseat or replace the GPU if this returns{_DISTRUST}"
_REPLACE = f"Drain the node and have the GPU replaced{_DISTRUST}"
_RESET_SOON = "Reset the GPU once its jobs have ended."
_LINKS = "Drain the node when its jobs have ended, reset its GPUs, and reseat the card if this returns."
_WATCH = "Run the vendor's diagnostics on the GPU once its jobs have ended."
_DEBUG = "This is most likely a fault in the program, so run it under compute-sanitizer. The GPU needs no repair."

# The grades follow the immediate action in NVIDIA's Xid catalogue. Xid 45 only follows another error or a kill.
_XIDS: dict[int, tuple[Grade, str, str]] = {
    8: ("application", "a kernel that stopped", _DEBUG),
    11: ("application", "a corrupt command stream", _DEBUG),
    13: ("application", "an exception in a kernel", _DEBUG),
    31: ("application", "an illegal memory access", _DEBUG),
    43: ("application", "a program that was stopped after a fault", _DEBUG),
    48: ("broken", "a double-bit memory error", _RESET),
    62: ("broken", "a halted microcontroller", _RESET),
    63: ("degraded", "a row of memory marked for replacement", _RESET_SOON),
    64: ("broken", "a row of memory that could not be replaced", _REPLACE),
    74: ("broken", "an NVLink error", _RESET),
    79: ("broken", "a fall off the bus", _REBOOT),
    92: ("degraded", "many corrected memory errors", _WATCH),
    94: ("degraded", "a memory error that ended one program", f"Run that job again. {_RESET_SOON}"),
    95: ("broken", "a memory error that could not be contained", _RESET),
    119: ("broken", "firmware that does not answer", _RESET),
    120: ("broken", "an error in its firmware", _RESET),
    140: ("broken", "a memory error that could not be recovered", _RESET),
}
_NOISE = 45
_UNLISTED: tuple[Grade, str, str] = ("degraded", "of unknown weight", "Look this Xid up in NVIDIA's catalogue.")
_RECOVERIES = {"node_reboot": _REBOOT, "system_reboot": _REBOOT, "bus_reset": _REBOOT}
# Links correct the odd damaged packet unnoticed. This many between two readings, a minute apart, cost time.
_MANY_LINK_ERRORS = 100
_RISING: dict[str, tuple[int, Grade, str, str]] = {
    "errors": (1, "broken", "uncorrected error", _RESET),
    "nvlink_recoveries": (1, "degraded", "NVLink failure", _LINKS),
    "nvlink_errors": (_MANY_LINK_ERRORS, "degraded", "NVLink error", _LINKS),
    "pcie_replays": (_MANY_LINK_ERRORS, "degraded", "PCIe error", _LINKS),
}
_UNKNOWN_HEALTH = GpuHealth()


@dataclass(slots=True)
class GpuPast:
    """What only a comparison with a GPU's earlier readings shows."""

    counts: dict[str, int] = field(default_factory=dict)
    rose_at: dict[str, int] = field(default_factory=dict)
    most_nvlinks: int = 0

    def add(self, gpu: Gpu, now: int) -> None:
        health = gpu.health or _UNKNOWN_HEALTH
        self.most_nvlinks = max(self.most_nvlinks, health.nvlinks_up or 0)
        for name, (least, *_) in _RISING.items():
            count = getattr(gpu if name == "errors" else health, name)
            if count is not None:
                rise, self.counts[name] = count - self.counts.get(name, count), count
                if rise >= least:
                    self.rose_at[name] = now
                elif not count:  # the GPU has been reset
                    self.rose_at.pop(name, None)


def troubles_of(gpu: Gpu, past: GpuPast, now: int) -> Iterator[Trouble]:
    """Yield them so that, within a grade, the first has the repair that goes furthest."""
    health = gpu.health or _UNKNOWN_HEALTH
    if health.remap_failed:
        yield Trouble("broken", "a row of memory that could not be replaced", _REPLACE)
    if health.recovery and health.recovery != "none":
        asked = f"the driver's request for {health.recovery.replace('_', ' ').replace('gpu', 'GPU')}"
        yield Trouble("broken", asked, _RECOVERIES.get(health.recovery, _RESET))
    for xid in health.xids or ():
        if xid.code != _NOISE:
            grade, meaning, repair = _XIDS.get(xid.code, _UNLISTED)
            yield Trouble(grade, f"Xid {xid.code} ({meaning})", repair, xid.age, xid.code)
    for name, rose_at in past.rose_at.items():
        _, grade, noun, repair = _RISING[name]
        yield Trouble(grade, counted(past.counts[name], noun), repair, (now - rose_at) / 1000)
    if health.remap_pending:
        yield Trouble("degraded", "a row of memory that waits to be replaced", _RESET_SOON)
    if health.nvlinks_up is not None and health.nvlinks_up < past.most_nvlinks:
        yield Trouble("degraded", f"{health.nvlinks_up} of its {past.most_nvlinks} NVLinks up", _LINKS)
    # Some slots give a card half of its lanes by design.
    if health.pcie_width and 2 * health.pcie_width < (health.pcie_max_width or 0):
        yield Trouble("degraded", f"{health.pcie_width} of its {health.pcie_max_width} PCIe lanes", _LINKS)
