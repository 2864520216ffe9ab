"""AMD GPUs, from the amdgpu driver's files in sysfs."""

import os
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.files import list_folder, number_after, read_if_possible, read_number
from nodetide_agent.node.gpus.readings import GpuProcess, GpuReading
from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import Gpu

AMD_VENDOR = b"0x1002"
_KFD = "sys/class/kfd/kfd"
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# kfd's `location_id` is a PCI address, with the partition's number in the place of the function.
_BUS_AND_DEVICE = 0xFFF8


def find_cards(root: str) -> list[str]:
    drm = f"{root}/sys/class/drm"
    devices = (f"{drm}/{name}/device" for name in list_folder(drm) if re.fullmatch(r"card\d+", name))
    return [
        device
        for device in devices
        if read_if_possible(f"{device}/vendor").strip() == AMD_VENDOR and os.path.exists(f"{device}/gpu_busy_percent")
    ]


def _scaled(path: str, units: float) -> float | None:
    number = read_number(path)
    return None if number is None else number / units


def _text(path: str) -> str:
    return clean_text(read_if_possible(path).strip(), 200)


def read_card(device: str, node: str) -> Gpu:
    address = os.path.basename(os.path.realpath(device))
    # Consumer cards have no serial number, and a slot's address is unique only within its node.
    serial = _text(f"{device}/unique_id") or f"{node[:200]}-{address}"
    busy = _scaled(f"{device}/gpu_busy_percent", 100)
    render_nodes = [name[7:] for name in list_folder(f"{device}/drm") if re.fullmatch(r"renderD\d+", name)]
    gpu = Gpu(
        uuid=f"GPU-{serial}",
        minor=int(render_nodes[0]) if render_nodes else None,
        pci=address if _PCI_ADDRESS.fullmatch(address) else None,
        model=_text(f"{device}/product_name") or f"AMD {_text(f'{device}/device')}".strip(),
        util=None if busy is None else min(busy, 1.0),
        mem_used=read_number(f"{device}/mem_info_vram_used"),
        mem_total=read_number(f"{device}/mem_info_vram_total"),
    )
    for name in list_folder(f"{device}/hwmon")[:1]:
        sensors = f"{device}/hwmon/{name}"
        power = _scaled(f"{sensors}/power1_average", 1e6)
        gpu.power_w = _scaled(f"{sensors}/power1_input", 1e6) if power is None else power
        gpu.power_limit_w = _scaled(f"{sensors}/power1_cap", 1e6)
        # Some models have no edge sensor, only the junction's.
        gpu.temperature_c = _scaled(f"{sensors}/temp1_input", 1e3) or _scaled(f"{sensors}/temp2_input", 1e3)
    blocks = [name for name in list_folder(f"{device}/ras") if name.endswith("_err_count")]
    counts = [number_after(read_if_possible(f"{device}/ras/{name}"), b"ue:") for name in blocks]
    if any(count is not None for count in counts):
        gpu.errors = sum(filter(None, counts))
    return gpu


class ComputeNode(NamedTuple):
    """What kfd, the compute driver, runs work on: a whole card, or one partition of it."""

    gpu_id: int
    minor: int
    """The number of its render node."""
    slot: tuple[int | None, int]
    """Its card's PCI domain, and bus and device."""


def read_compute_nodes(root: str) -> list[ComputeNode]:
    nodes = []
    for name in list_folder(f"{root}/{_KFD}/topology/nodes"):
        folder = f"{root}/{_KFD}/topology/nodes/{name}"
        if gpu_id := read_number(f"{folder}/gpu_id"):  # it is 0 for a CPU
            properties = read_if_possible(f"{folder}/properties")
            if minor := number_after(properties, b"drm_render_minor "):
                location = (number_after(properties, b"location_id ") or 0) & _BUS_AND_DEVICE
                nodes.append(ComputeNode(gpu_id, minor, (number_after(properties, b"domain "), location)))
    return sorted(nodes, key=lambda node: node.minor)


def nodes_by_card(nodes: Iterable[ComputeNode], card_minors: Container[int | None]) -> dict[int, list[ComputeNode]]:
    """Group compute nodes by their card's render node.

    A card's first partition has the card's own render node. The others have the next numbers, on platform devices
    that do not say which card they belong to.
    """
    by_card: dict[int, list[ComputeNode]] = {}
    latest_in_slot: dict[tuple[int | None, int], list[ComputeNode]] = {}
    for node in nodes:
        if node.minor in card_minors:
            by_card[node.minor] = latest_in_slot[node.slot] = [node]
        elif node.slot in latest_in_slot:
            latest_in_slot[node.slot].append(node)
    return by_card


def read_processes(root: str, pids: Iterable[str], node: ComputeNode) -> list[GpuProcess]:
    """Return the processes that hold memory on one compute node."""
    sizes = ((pid, read_number(f"{root}/{_KFD}/proc/{pid}/vram_{node.gpu_id}")) for pid in pids)
    return [GpuProcess(int(pid), size) for pid, size in sizes if size]


def _partition(card: Gpu, number: int, node: ComputeNode) -> Gpu:
    # The driver measures only the whole card, which tells a partition's use only when it is none.
    util = 0.0 if card.util == 0 else None
    return Gpu(uuid=f"{card.uuid}/{number}", parent=card.uuid, minor=node.minor, model=card.model, util=util)


class AmdGpus:
    def __init__(self, root: str, node: str) -> None:
        self._root = root
        self._node = node

    def read(self, clock: Clock) -> SampleFields:
        root = self._root
        cards = sorted((read_card(device, self._node) for device in find_cards(root)), key=lambda card: card.pci or "")
        by_card = nodes_by_card(read_compute_nodes(root), {card.minor for card in cards})
        pids = list(filter(str.isdigit, list_folder(f"{root}/{_KFD}/proc")))
        readings = []
        for card in cards:
            nodes = by_card.get(card.minor or 0, [])
            if len(nodes) == 1:
                readings.append(GpuReading(card, read_processes(root, pids, nodes[0])))
                continue
            readings.append(GpuReading(card))
            for number, node in enumerate(nodes):
                readings.append(GpuReading(_partition(card, number, node), read_processes(root, pids, node)))
        return {"amd": readings}
