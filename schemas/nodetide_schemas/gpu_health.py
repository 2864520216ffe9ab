"""What an NVIDIA driver says of a GPU's health."""

from typing import Annotated

from msgspec import Meta

from nodetide_schemas.limits import MAX_XIDS
from nodetide_schemas.record import Count, Name, Record


class Xid(Record, kw_only=True):
    """The driver's reports of one kind of error on one GPU."""

    code: Count
    """NVIDIA's number for it."""
    count: Count = 1
    """How often it has come."""
    age: Count
    """Whole seconds since it last came."""


class GpuHealth(Record, kw_only=True):
    """A value that the card or the driver lacks or denies is absent. All but `xids` are read once a minute."""

    xids: Annotated[list[Xid], Meta(max_length=MAX_XIDS)] | None = None
    """The Xids of the last day, for as long as the agent has held the GPU."""
    recovery: Name | None = None
    """The repair that the driver asks for: `none`, `gpu_reset`, `node_reboot`, `drain_p2p`, `drain_and_reset`,
    `recover_imex_domain`, `bus_reset`, `system_reboot`, or a number that is newer than these."""
    rows_remapped: Count | None = None
    """Rows of memory that have been replaced by spare ones."""
    remap_pending: bool = False
    """A row will be replaced at the next reset."""
    remap_failed: bool = False
    """A row could not be replaced."""
    nvlinks_up: Count | None = None
    """NVLinks that are active."""
    nvlink_errors: Count | None = None
    """Packets that were damaged or sent again on its NVLinks, cumulative."""
    nvlink_recoveries: Count | None = None
    """Times that an NVLink had to be brought back up, cumulative."""
    pcie_replays: Count | None = None
    """Packets that were sent again over PCIe, cumulative."""
    pcie_width: Count | None = None
    """PCIe lanes in use."""
    pcie_max_width: Count | None = None
    """The most lanes that the card and its slot allow."""
