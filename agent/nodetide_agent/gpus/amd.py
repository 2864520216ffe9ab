"""AMD GPUs, from the amdgpu driver's files in sysfs."""

import os
import re
from collections import defaultdict

from nodetide_agent.gpus.readings import GpuProcess, GpuReading
from nodetide_agent.node.collector import Clock, Fields
from nodetide_agent.node.files import list_folder, number_after, read_if_possible, read_number
from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import Gpu

_AMD_VENDOR = b"0x1002"


def find_cards(root: str) -> list[str]:
    drm = f"{root}/sys/class/drm"
    devices = (f"{drm}/{name}/device" for name in list_folder(drm) if re.fullmatch(r"card\d+", name))
    return [
        device
        for device in devices
        if read_if_possible(f"{device}/vendor").strip() == _AMD_VENDOR and os.path.exists(f"{device}/gpu_busy_percent")
    ]


def _scaled(path: str, units: float) -> float | None:
    number = read_number(path)
    return None if number is None else number / units


def _text(path: str) -> str:
    return clean_text(read_if_possible(path).strip(), 200)


def read_card(device: str, node: str) -> Gpu:
    # Consumer cards have no serial number, and a slot's address is unique only within its node.
    serial = _text(f"{device}/unique_id") or f"{node[:200]}-{os.path.basename(os.path.realpath(device))}"
    busy = _scaled(f"{device}/gpu_busy_percent", 100)
    render_nodes = [name[7:] for name in list_folder(f"{device}/drm") if re.fullmatch(r"renderD\d+", name)]
    gpu = Gpu(
        uuid=f"GPU-{serial}",
        minor=int(render_nodes[0]) if render_nodes else None,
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


def read_compute_processes(root: str) -> dict[int | None, list[GpuProcess]]:
    """Return the processes that hold memory on each GPU, by its render node's number."""
    kfd = f"{root}/sys/class/kfd/kfd"
    minors = {}
    for name in list_folder(f"{kfd}/topology/nodes"):
        folder = f"{kfd}/topology/nodes/{name}"
        if gpu_id := read_number(f"{folder}/gpu_id"):
            minors[gpu_id] = number_after(read_if_possible(f"{folder}/properties"), b"drm_render_minor ")
    processes = defaultdict(list)
    for pid in filter(str.isdigit, list_folder(f"{kfd}/proc")):
        for gpu_id, minor in minors.items():
            if minor and (memory := read_number(f"{kfd}/proc/{pid}/vram_{gpu_id}")):
                processes[minor].append(GpuProcess(int(pid), memory))
    return dict(processes.items())


class AmdGpus:
    def __init__(self, root: str, node: str) -> None:
        self._root = root
        self._node = node

    def read(self, clock: Clock) -> Fields:
        processes = read_compute_processes(self._root)
        gpus = [read_card(device, self._node) for device in find_cards(self._root)]
        return {"amd": [GpuReading(gpu, processes.get(gpu.minor, [])) for gpu in gpus]}
