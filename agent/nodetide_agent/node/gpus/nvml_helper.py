"""The process that holds NVML. It answers each line of its input with one line of JSON."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from nodetide_agent.node.gpus.nvidia import HelperReply
from nodetide_agent.node.gpus.nvml_activity import ActivityReader
from nodetide_agent.node.gpus.nvml_calls import NvmlCalls
from nodetide_agent.node.gpus.nvml_health import HealthReader
from nodetide_agent.node.gpus.readings import GpuProcess, GpuReading
from nodetide_schemas.sample import Gpu

# Bits of nvmlClocksEventReasons. An idle GPU and clocks set by an administrator are not throttling.
_THROTTLE_REASONS = {"power_cap": 0x04, "thermal": 0x20 | 0x40, "hardware": 0x08 | 0x80}


class Nvml:
    def __init__(self, library: Any) -> None:
        self._nvml = library
        self._newest_use: dict[str, int] = {}
        library.nvmlInit()
        calls = NvmlCalls(library)
        self._optional = calls.optional
        self._health, self._activity = HealthReader(calls), ActivityReader(calls)

    def read(self) -> HelperReply:
        answer = HelperReply()
        self._health.collect_xids()
        for index in range(self._nvml.nvmlDeviceGetCount()):
            try:
                answer.readings += self._read_gpu(self._nvml.nvmlDeviceGetHandleByIndex(index))
            except self._nvml.NVMLError as error:
                answer.error = f"NVML, GPU {index}: {error}"
        return answer

    def _read_gpu(self, handle: Any) -> list[GpuReading]:
        nvml, optional = self._nvml, self._optional
        gpu = self._read_device(handle)
        gpu.minor = optional("nvmlDeviceGetMinorNumber", handle)  # not the index, which follows the PCI bus
        if pci := optional("nvmlDeviceGetPciInfo", handle):
            gpu.pci = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        gpu.power_w = _watts(optional("nvmlDeviceGetPowerUsage", handle))
        gpu.power_limit_w = _watts(optional("nvmlDeviceGetEnforcedPowerLimit", handle))
        gpu.temperature_c = optional("nvmlDeviceGetTemperature", handle, nvml.NVML_TEMPERATURE_GPU)
        gpu.errors = optional(
            "nvmlDeviceGetTotalEccErrors", handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        )
        reasons = optional("nvmlDeviceGetCurrentClocksEventReasons", handle)
        if reasons is None:  # its name before driver 535
            reasons = optional("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
        if reasons is not None:
            gpu.throttled = [name for name, bits in _THROTTLE_REASONS.items() if reasons & bits]
        if (millijoules := optional("nvmlDeviceGetTotalEnergyConsumption", handle)) is not None:
            gpu.energy_j = millijoules // 1000
        gpu.health = self._health.read(handle, gpu.uuid)
        mig_mode = optional("nvmlDeviceGetMigMode", handle)
        if mig_mode and mig_mode[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            return [GpuReading(gpu), *self._read_mig_devices(handle, gpu)]
        if rates := optional("nvmlDeviceGetUtilizationRates", handle):
            gpu.util = min(rates.gpu / 100, 1.0)
        self._activity.add_to(gpu, handle)
        processes = self._read_processes(handle)
        if len(processes) > 1:
            self._divide_utilisation(handle, gpu.uuid, processes)
        return [GpuReading(gpu, processes)]

    def _read_device(self, handle: Any) -> Gpu:
        nvml = self._nvml
        gpu = Gpu(uuid=nvml.nvmlDeviceGetUUID(handle), model=self._optional("nvmlDeviceGetName", handle))
        # Only the second version leaves out what the driver reserves for itself.
        memory = self._optional("nvmlDeviceGetMemoryInfo", handle, nvml.nvmlMemory_v2)
        if memory := memory or self._optional("nvmlDeviceGetMemoryInfo", handle):
            gpu.mem_used, gpu.mem_total = memory.used, memory.total
        return gpu

    def _read_mig_devices(self, handle: Any, parent: Gpu) -> list[GpuReading]:
        readings = []
        for index in range(self._optional("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            if device := self._optional("nvmlDeviceGetMigDeviceHandleByIndex", handle, index):
                gpu = self._read_device(device)
                gpu.parent = parent.uuid
                if (instance := self._optional("nvmlDeviceGetGpuInstanceId", device)) is not None:
                    self._activity.add_to(gpu, handle, instance)
                readings.append(GpuReading(gpu, self._read_processes(device)))
        return readings

    def _read_processes(self, handle: Any) -> list[GpuProcess]:
        calls = "nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetGraphicsRunningProcesses"
        memory = {each.pid: each.usedGpuMemory for call in calls for each in self._optional(call, handle) or ()}
        return [GpuProcess(pid, used) for pid, used in memory.items()]

    def _divide_utilisation(self, handle: Any, uuid: str, processes: list[GpuProcess]) -> None:
        samples = self._optional("nvmlDeviceGetProcessUtilization", handle, self._newest_use.get(uuid, 0))
        if not samples:
            return
        self._newest_use[uuid] = max(sample.timeStamp for sample in samples)
        percents = defaultdict(list)
        for sample in samples:
            if sample.smUtil <= 100:
                percents[sample.pid].append(sample.smUtil)
        for process in processes:
            own = percents[process.pid]  # NVML lists only the processes that did some work
            process.util = sum(own) / len(own) / 100 if own else 0.0


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


def _connect() -> Callable[[], HelperReply]:
    try:
        import pynvml
    except ImportError:
        return lambda: HelperReply(error="nvidia-ml-py is not installed: install nodetide with its `gpu` extra")
    nvml = None

    def read() -> HelperReply:
        nonlocal nvml
        try:
            nvml = nvml or Nvml(pynvml)
            return nvml.read()
        except pynvml.NVMLError as error:
            return HelperReply(error=f"NVML: {error}")

    return read


def main() -> None:
    # The driver's library may print, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        read = _connect()
        for _ in sys.stdin.buffer:
            answers.write(msgspec.json.encode(read()) + b"\n")
            answers.flush()


if __name__ == "__main__":
    main()
