"""A sample as an OTLP request. Names follow OpenTelemetry's conventions wherever they have one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from nodetide_consumers.model.arithmetic import total
from nodetide_consumers.model.gpus import UNKNOWN_GPU_USE, gpu_use
from nodetide_consumers.store.gpu_holders import NO_HOLDERS
from nodetide_schemas.sample import Sample, is_session
from nodetide_schemas.series import split_series
from nodetide_schemas.version import __version__

Attributes = tuple[tuple[str, str], ...]


class _Metric(NamedTuple):
    name: str
    unit: str
    kind: Literal["gauge", "counter", "updowncounter"]


class _Point(NamedTuple):
    metric: _Metric
    value: float | None
    attributes: Attributes = ()
    began: int | None = None
    """When a counter was 0, if not at the node's boot."""


_USE = {
    "cpu.usage": "{cpu}",
    "memory.usage": "By",
    "memory.swap": "By",
    "gpu.usage": "{gpu}",
    "gpu.memory.usage": "By",
    "power": "W",
}
_JOB_USE = [_Metric(f"nodetide.job.{name}", unit, "gauge") for name, unit in _USE.items()]
_USER_USE = [_Metric(f"nodetide.user.{name}", unit, "gauge") for name, unit in _USE.items()]
_USER_JOBS = _Metric("nodetide.user.job.count", "{job}", "gauge")
_JOB_CPU_TIME = _Metric("nodetide.job.cpu.time", "s", "counter")
_JOB_CPUS = _Metric("nodetide.job.cpu.limit", "{cpu}", "gauge")
_JOB_MEMORY_LIMIT = _Metric("nodetide.job.memory.limit", "By", "gauge")
_JOB_OOM_KILLS = _Metric("nodetide.job.oom_kills", "{process}", "counter")
_CPU = _Metric("system.cpu.utilization", "1", "gauge")
_MEMORY = _Metric("system.memory.usage", "By", "updowncounter")
_SWAP = _Metric("system.paging.usage", "By", "updowncounter")
_TRAFFIC = {
    "net": (_Metric("system.network.io", "By", "counter"), "network.io.direction", "receive", "transmit"),
    "disk": (_Metric("system.disk.io", "By", "counter"), "disk.io.direction", "read", "write"),
    "infiniband": (
        _Metric("nodetide.node.infiniband.io", "By", "counter"),
        "network.io.direction",
        "receive",
        "transmit",
    ),
    "lustre": (_Metric("nodetide.node.lustre.io", "By", "counter"), "disk.io.direction", "read", "write"),
    "nfs": (_Metric("nodetide.node.nfs.io", "By", "counter"), "disk.io.direction", "read", "write"),
}
_OF_A_NODE = {
    "uptime": _Metric("system.uptime", "s", "gauge"),
    "cpus": _Metric("system.cpu.logical.count", "{cpu}", "updowncounter"),
    "mem_total": _Metric("system.memory.limit", "By", "updowncounter"),
    "mem_available": _Metric("system.memory.linux.available", "By", "updowncounter"),
    "cpu_busy": _Metric("nodetide.node.cpu.busy", "1", "gauge"),
    "oom_kills": _Metric("nodetide.node.oom_kills", "{process}", "counter"),
    # The conventions' `hw.host.power` is that of the whole machine, and this is of its CPUs and memory.
    "power_w": _Metric("nodetide.node.power", "W", "gauge"),
}
# The conventions have no load average. These are the names that the Collector's own host receiver gives.
_LOADS = [_Metric(f"system.cpu.load_average.{minutes}m", "{thread}", "gauge") for minutes in (1, 5, 15)]
_OF_A_GPU = {
    "util": _Metric("hw.gpu.utilization", "1", "gauge"),
    "mem_used": _Metric("hw.gpu.memory.usage", "By", "updowncounter"),
    "mem_total": _Metric("hw.gpu.memory.limit", "By", "updowncounter"),
    "power_w": _Metric("hw.power", "W", "gauge"),
    "energy_j": _Metric("hw.energy", "J", "counter"),
    "temperature_c": _Metric("hw.temperature", "Cel", "gauge"),
    "errors": _Metric("hw.errors", "{error}", "counter"),
}
_LATEST_MS = 2**63 // 10**6


class _Before(NamedTuple):
    epoch: str
    seq: int
    booted: int
    series: Mapping[Attributes, list[_Metric]]
    """Those of jobs and users."""


class SampleEncoder:
    """It remembers each node's last sample, to mark the end of a job's series, which would otherwise linger in sums."""

    def __init__(self) -> None:
        self._before: dict[str, _Before] = {}

    def encode(self, sample: Sample, taken: int) -> bytes:
        """Such requests can be joined end to end, which in Protocol Buffers makes one request."""
        booted, ended = max(0, taken - int((sample.uptime or 0) * 1000)), list[_Point]()
        of_jobs = [point for point in _job_points(sample) if point.value is not None]
        series: dict[Attributes, list[_Metric]] = defaultdict(list)
        for point in of_jobs:
            series[point.attributes].append(point.metric)
        before = self._before.get(sample.node)
        if before and before.epoch == sample.epoch:
            booted = before.booted
        if not before or before.epoch != sample.epoch or before.seq < sample.seq:
            gone = before.series.keys() - series.keys() if before else ()
            ended = [_Point(metric, None, each) for each in gone if before for metric in before.series[each]]
            self._before[sample.node] = _Before(sample.epoch, sample.seq, booted, series)
        request = ExportMetricsServiceRequest()
        resource = request.resource_metrics.add()
        names = {"service.name": "nodetide", "service.namespace": sample.cluster, "service.instance.id": sample.node}
        resource.resource.attributes.extend(_attributes((*names.items(), ("host.name", sample.node))))
        scope = resource.scope_metrics.add()
        scope.scope.name, scope.scope.version = "nodetide", __version__
        lists: dict[_Metric, Any] = {}
        for point in (*(each for each in _node_points(sample) if each.value is not None), *of_jobs, *ended):
            if point.metric not in lists:
                lists[point.metric] = _add_metric(scope, point.metric)
            _fill(lists[point.metric].add(), point, taken, booted)
        return bytes(request.SerializeToString())


def _node_points(sample: Sample) -> Iterator[_Point]:
    for field, metric in _OF_A_NODE.items():
        yield _Point(metric, getattr(sample, field))
    yield from map(_Point, _LOADS, sample.load or ())
    for mode in ("user", "system", "iowait", "steal"):
        yield _Point(_CPU, getattr(sample, f"cpu_{mode}"), (("cpu.mode", mode),))
    used = _less(sample.mem_total, sample.mem_available)
    for state, value in (("used", used), ("free", sample.mem_free), ("cached", sample.mem_cache)):
        yield _Point(_MEMORY, value, (("system.memory.state", state),))
    for state, value in (("used", sample.swap_used), ("free", _less(sample.swap_total, sample.swap_used))):
        yield _Point(_SWAP, value, (("system.paging.state", state),))
    for field, (metric, direction, inward, outward) in _TRAFFIC.items():
        if traffic := getattr(sample, field):
            yield _Point(metric, traffic.read, ((direction, inward),))
            yield _Point(metric, traffic.write, ((direction, outward),))
    for gpu in sample.gpus or ():
        named = {"hw.id": gpu.uuid, "hw.type": "gpu", "hw.model": gpu.model, "hw.parent": gpu.parent}
        attributes = tuple((key, value) for key, value in named.items() if value)
        yield from (_Point(metric, getattr(gpu, field), attributes) for field, metric in _OF_A_GPU.items())
    for text, reading in (sample.extra or {}).items():
        if series := split_series(text):
            yield _Point(_Metric(f"nodetide.extra.{series[0]}", "", "gauge"), reading, series[1])


def _less(whole: int | None, part: int | None) -> int | None:
    return None if whole is None or part is None else max(0, whole - part)


def _job_points(sample: Sample) -> Iterator[_Point]:
    gpus = gpu_use(sample, *NO_HOLDERS) if sample.jobs and sample.gpus else {}
    by_user: dict[Attributes, list[tuple[float | None, ...]]] = defaultdict(list)
    for job in {job.id: job for job in sample.jobs or ()}.values():
        name = job.user or ("unknown" if job.uid is None else str(job.uid))
        user = ("user.name", name), ("job.kind", job.kind or ("session" if is_session(job) else "batch"))
        attributes = (*user, ("job.id", job.id))
        use = job.cpus_used, job.mem, job.mem_swap, *gpus.get(job.id, UNKNOWN_GPU_USE)[1:], job.power_w
        by_user[user].append(use)
        yield from (_Point(metric, value, attributes) for metric, value in zip(_JOB_USE, use, strict=True))
        yield _Point(_JOB_CPUS, job.cpus, attributes)
        yield _Point(_JOB_MEMORY_LIMIT, job.mem_limit, attributes)
        yield _Point(_JOB_CPU_TIME, job.cpu_s, attributes, job.since)
        yield _Point(_JOB_OOM_KILLS, job.oom_kills, attributes, job.since)
    for owner, uses in by_user.items():
        yield _Point(_USER_JOBS, len(uses), owner)
        for metric, values in zip(_USER_USE, zip(*uses, strict=True), strict=True):
            yield _Point(metric, total(values), owner)


@lru_cache(maxsize=1024)
def _attributes(attributes: Attributes) -> list[KeyValue]:
    return [KeyValue(key=key, value=AnyValue(string_value=value)) for key, value in attributes]


def _add_metric(scope: otlp.ScopeMetrics, metric: _Metric) -> Any:
    """Return its list of data points."""
    added = scope.metrics.add(name=metric.name, unit=metric.unit)
    if metric.kind == "gauge":
        return added.gauge.data_points
    added.sum.aggregation_temporality = otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
    added.sum.is_monotonic = metric.kind == "counter"
    return added.sum.data_points


def _fill(data: otlp.NumberDataPoint, point: _Point, taken: int, booted: int) -> None:
    data.time_unix_nano = min(taken, _LATEST_MS) * 10**6
    data.attributes.extend(_attributes(point.attributes))
    if point.metric.kind != "gauge":
        data.start_time_unix_nano = min(point.began or booted, taken, _LATEST_MS) * 10**6
    if point.value is None:
        data.flags = otlp.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
    else:
        data.as_double = point.value
