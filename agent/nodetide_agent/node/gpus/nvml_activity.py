"""Reads how busy a GPU's units really are, from the performance monitor (GPM) of Hopper and newer."""

from dataclasses import dataclass
from math import isfinite
from typing import Any

from nodetide_agent.node.gpus.nvml_calls import NvmlCalls
from nodetide_schemas.sample import Gpu

# GPM's ids of its metrics. The first four are percentages, and the others MiB a second.
_GRAPHICS, _SM, _TENSOR, _DRAM, _NVLINK_IN, _NVLINK_OUT = _METRICS = (1, 2, 5, 10, 60, 61)


@dataclass(slots=True)
class _Samples:
    """A metric is worked out from two samples, so two buffers take turns."""

    older: Any
    newer: Any
    has_both: bool = False


class ActivityReader:
    def __init__(self, calls: NvmlCalls) -> None:
        self._nvml, self._optional = calls.library, calls.optional
        self._samples: dict[str, _Samples | None] = {}

    def add_to(self, gpu: Gpu, handle: Any, instance: int | None = None) -> None:
        """For a MIG device, `handle` is its parent's, and `instance` its GPU instance."""
        if gpu.uuid not in self._samples:
            self._samples[gpu.uuid] = self._allocate(handle)
        if (samples := self._samples[gpu.uuid]) is None:
            return
        samples.older, samples.newer = samples.newer, samples.older
        if instance is None:
            taken = self._optional("nvmlGpmSampleGet", handle, samples.newer)
        else:
            taken = self._optional("nvmlGpmMigSampleGet", handle, instance, samples.newer)
        had_one, samples.has_both = samples.has_both, taken is not None
        if not (had_one and samples.has_both):
            return
        values = self._metrics(samples)
        shares = {metric: round(min(value / 100, 1.0), 2) for metric, value in values.items()}
        gpu.sm_activity, gpu.tensor_activity, gpu.mem_activity = map(shares.get, (_SM, _TENSOR, _DRAM))
        if instance is not None:  # NVML has no other utilisation of a MIG device
            gpu.util = shares.get(_GRAPHICS)
        if _NVLINK_IN in values and _NVLINK_OUT in values:
            gpu.nvlink_rate = round((values[_NVLINK_IN] + values[_NVLINK_OUT]) * 2**20)

    def _allocate(self, handle: Any) -> _Samples | None:
        support = self._optional("nvmlGpmQueryDeviceSupport", handle)
        if not (support and support.isSupportedDevice):
            return None
        older, newer = self._optional("nvmlGpmSampleAlloc"), self._optional("nvmlGpmSampleAlloc")
        return _Samples(older, newer) if older and newer else None

    def _metrics(self, samples: _Samples) -> dict[int, float]:
        request = self._nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = self._nvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        request.sample1, request.sample2 = samples.older, samples.newer
        for index, metric in enumerate(_METRICS):
            request.metrics[index].metricId = metric
        answers = request.metrics[: len(_METRICS)] if self._optional("nvmlGpmMetricsGet", request) else ()
        return {
            answer.metricId: answer.value
            for answer in answers
            if answer.nvmlReturn == self._nvml.NVML_SUCCESS and isfinite(answer.value) and 0 <= answer.value < 1e9
        }
