"""Reads a GPU's Xid events, remapped rows, link errors and the driver's verdict."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nodetide_agent.node.gpus.nvml_calls import NvmlCalls
from nodetide_schemas.gpu_health import GpuHealth, Xid
from nodetide_schemas.limits import MAX_XIDS

# A GPU has dozens of link counters, and each is a call into the driver.
COUNTERS_EVERY_S = 59.5
_XIDS_KEPT_S = 86_400
# A program that crashes in a loop must not keep the helper from answering.
_MOST_EVENTS_AT_ONCE = 256
# These are numbers here, since the oldest nvidia-ml-py that is supported has no names for them.
_RECOVERY_ACTION_FIELD = 230
_RECOVERY_ACTIONS = (
    "none", "gpu_reset", "node_reboot", "drain_p2p", "drain_and_reset", "recover_imex_domain", "bus_reset",
    "system_reboot",
)  # fmt: skip


class HealthReader:
    def __init__(self, calls: NvmlCalls) -> None:
        self._nvml, self._optional = calls.library, calls.optional
        self._events = calls.optional("nvmlEventSetCreate")
        self._is_registered: dict[str, bool] = {}
        self._xids: dict[str, dict[int, tuple[int, float]]] = defaultdict(dict)
        """By GPU and code, the count and the time of the last."""
        self._counters: dict[str, tuple[float, GpuHealth]] = {}

    def collect_xids(self) -> None:
        """Take the events that the driver has queued since the last reading."""
        for _ in range(_MOST_EVENTS_AT_ONCE if any(self._is_registered.values()) else 0):
            with suppress(self._nvml.NVMLError):  # a lost GPU is reported when it is read
                if (event := self._optional("nvmlEventSetWait_v2", self._events, 0)) is None:
                    return
                uuid = self._nvml.nvmlDeviceGetUUID(event.device)
                count, _ = self._xids[uuid].pop(event.eventData, (0, 0.0))
                self._xids[uuid][event.eventData] = count + 1, time.monotonic()
                self._counters.pop(uuid, None)  # the driver's verdict may have changed with it

    def read(self, handle: Any, uuid: str) -> GpuHealth | None:
        now = time.monotonic()
        if uuid not in self._counters or now >= self._counters[uuid][0]:
            self._counters[uuid] = now + COUNTERS_EVERY_S, self._read_counters(handle)
        if uuid not in self._is_registered:
            self._is_registered[uuid] = self._register(handle)
        health = replace(self._counters[uuid][1])
        if self._is_registered[uuid]:
            kept = self._xids[uuid] = {
                code: seen for code, seen in self._xids[uuid].items() if now - seen[1] < _XIDS_KEPT_S
            }
            health.xids = [Xid(code=code, count=count, age=int(now - at)) for code, (count, at) in kept.items()][
                -MAX_XIDS:
            ]
        return None if health == GpuHealth() else health

    def _register(self, handle: Any) -> bool:
        if self._events is None:
            return False
        try:
            self._nvml.nvmlDeviceRegisterEvents(handle, self._nvml.nvmlEventTypeXidCriticalError, self._events)
        except self._nvml.NVMLError:
            return False
        return True

    def _read_counters(self, handle: Any) -> GpuHealth:
        optional = self._optional
        health = GpuHealth(
            pcie_replays=optional("nvmlDeviceGetPcieReplayCounter", handle),
            pcie_width=optional("nvmlDeviceGetCurrPcieLinkWidth", handle),
            pcie_max_width=optional("nvmlDeviceGetMaxPcieLinkWidth", handle),
        )
        if rows := optional("nvmlDeviceGetRemappedRows", handle):
            corrected, uncorrected, pending, failed = rows
            health.rows_remapped = corrected + uncorrected
            health.remap_pending, health.remap_failed = bool(pending), bool(failed)
        values = optional("nvmlDeviceGetFieldValues", handle, [_RECOVERY_ACTION_FIELD])
        if values and values[0].nvmlReturn == self._nvml.NVML_SUCCESS:
            action = values[0].value.uiVal
            health.recovery = _RECOVERY_ACTIONS[action] if action < len(_RECOVERY_ACTIONS) else str(action)
        self._add_nvlinks(health, handle)
        return health

    def _add_nvlinks(self, health: GpuHealth, handle: Any) -> None:
        nvml = self._nvml
        states = {
            link: self._optional("nvmlDeviceGetNvLinkState", handle, link) for link in range(nvml.NVML_NVLINK_MAX_LINKS)
        }
        links = [link for link, state in states.items() if state is not None]

        def total(*counters: int) -> int | None:
            read = (
                self._optional("nvmlDeviceGetNvLinkErrorCounter", handle, link, each)
                for link in links
                for each in counters
            )
            counts = [count for count in read if count is not None]
            return sum(counts) if counts else None

        if links:
            health.nvlinks_up = sum(states[link] == nvml.NVML_FEATURE_ENABLED for link in links)
            health.nvlink_recoveries = total(nvml.NVML_NVLINK_ERROR_DL_RECOVERY)
            health.nvlink_errors = total(
                nvml.NVML_NVLINK_ERROR_DL_REPLAY, nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT, nvml.NVML_NVLINK_ERROR_DL_CRC_DATA
            )
