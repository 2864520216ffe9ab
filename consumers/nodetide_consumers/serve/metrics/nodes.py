"""The metrics of each node, its agent and its GPUs."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.joined import Reading
from nodetide_consumers.prometheus_text import Column, Field, MetricFamily, family, field_families, label, series
from nodetide_consumers.serve.metrics.extra import extra_families
from nodetide_schemas.sample import SOURCE_OK, Delivery, Sample, StrayUse
from nodetide_schemas.state import NodeState

_STATE = (
    Field("up", "up", "1 if the node has a current sample."),
    Field("available", "available", "1 if the scheduler can give the node new jobs."),
    Field("clock_skew_seconds", "clock_skew", "How far the node's clock is ahead of the broker's."),
    Field("jobs", "jobs", "Jobs on the node."),
    Field("sessions", "sessions", "Process sessions on the node, where they are not the cluster's jobs."),
    Field("cpus", "cpus", "CPUs, by the scheduler or else the kernel."),
    Field("cpus_allocated", "cpus_alloc", "CPUs allocated."),
    Field("cpus_used", "cpus_used", "CPUs busy, in jobs or outside them."),
    Field("cpu_busy_ratio", "cpu_busy", "The share of CPU time that was busy."),
    Field("cpu_efficiency_ratio", "cpu_efficiency", "CPUs that its jobs use, over those allocated to them."),
    Field("load1", "load1", "The load average over 1 minute."),
    Field("memory_total_bytes", "mem_total", "Memory fitted."),
    Field("memory_allocated_bytes", "mem_alloc", "Memory allocated."),
    Field("memory_used_bytes", "mem_used", "Memory that is not available to new work."),
    Field("gpus", "gpus", "GPUs, by the scheduler or else the driver."),
    Field("gpus_allocated", "gpus_alloc", "GPUs allocated."),
    Field("gpus_used", "gpus_used", "The sum of its GPUs' utilisation."),
    Field("power_watts", "power_w", "The power of its CPU packages and memory."),
)
_SAMPLE = (
    Field("uptime_seconds", "uptime", "Time since boot."),
    Field("cpu_seconds_total", "cpu_s", "Busy CPU time."),
    Field("memory_available_bytes", "mem_available", "Memory that new work could have without swapping."),
    Field("memory_cache_bytes", "mem_cache", "Page cache."),
    Field("swap_used_bytes", "swap_used", "Swap space in use."),
    Field("oom_kills_total", "oom_kills", "Processes killed for lack of memory."),
    Field("energy_joules_total", "energy_j", "The energy of its CPU packages and memory."),
)
_TRAFFIC = (
    Field("read_bytes_total", "read", "Bytes read or received, by kind of device."),
    Field("written_bytes_total", "write", "Bytes written or sent, by kind of device."),
    Field("io_errors_total", "errors", "Errors, by kind of device."),
)
_DELIVERY = (
    Field("backlog_samples", "backlog", "Samples in the agent's spool that Kafka has not acknowledged."),
    Field("dropped_samples_total", "dropped", "Samples lost to the spool's cap or to damage."),
    Field("spool_in_memory", "in_memory", "1 if the spool cannot use its disk."),
)
_GPU = (
    Field("utilization_ratio", "util", "The share of time in which the GPU ran work."),
    Field("memory_used_bytes", "mem_used", "GPU memory in use."),
    Field("memory_total_bytes", "mem_total", "GPU memory fitted."),
    Field("power_watts", "power_w", "The GPU's power draw."),
    Field("power_limit_watts", "power_limit_w", "The GPU's enforced power limit."),
    Field("temperature_celsius", "temperature_c", "The GPU's temperature."),
    Field("errors_total", "errors", "Uncorrected errors since the driver loaded."),
    Field("energy_joules_total", "energy_j", "The GPU's energy since the driver loaded."),
    Field("sm_activity_ratio", "sm_activity", "The share of the GPU's multiprocessors that were busy."),
    Field("tensor_activity_ratio", "tensor_activity", "The share of time in which its tensor cores worked."),
    Field("memory_activity_ratio", "mem_activity", "The share of its memory bandwidth in use."),
    Field("nvlink_bytes_per_second", "nvlink_rate", "Its NVLink traffic, in both directions."),
)
_GPU_HEALTH = (
    Field("remapped_rows_total", "rows_remapped", "Rows of its memory that have been replaced."),
    Field("remap_pending", "remap_pending", "1 if a row will be replaced at the next reset."),
    Field("remap_failed", "remap_failed", "1 if a row could not be replaced."),
    Field("nvlinks_up", "nvlinks_up", "Its active NVLinks."),
    Field("nvlink_errors_total", "nvlink_errors", "NVLink packets that were damaged or sent again."),
    Field("nvlink_recoveries_total", "nvlink_recoveries", "Times that an NVLink had to be brought back up."),
    Field("pcie_replays_total", "pcie_replays", "PCIe packets that were sent again."),
    Field("pcie_lanes", "pcie_width", "PCIe lanes in use."),
    Field("pcie_max_lanes", "pcie_max_width", "The most PCIe lanes that the card and its slot allow."),
)
_DEVICES = {"net": "network", **{name: name for name in ("disk", "swap", "infiniband", "lustre", "nfs")}}
_NODES_AT_ONCE = 250
_CPU_MODES = ("user", "system", "iowait", "steal")
_PRESSURES = {"cpu": "cpu", "mem": "memory", "mem_full": "memory_full", "io": "io", "io_full": "io_full"}


def node_families(view: ClusterView, cluster: str, shows: Callable[[str], bool] | None) -> Iterator[MetricFamily]:
    """Yield each family once for every few nodes, whose samples are then still in the CPU's cache."""
    states = [state for name, state in view.node_states.items() if shows is None or shows(name)]
    for first in range(0, len(states) or 1, _NODES_AT_ONCE):
        some = states[first : first + _NODES_AT_ONCE]
        yield from _families_of(some, [view.claims[state.name][0] for state in some], cluster)


def _families_of(states: list[NodeState], readings: list[Reading | None], cluster: str) -> Iterator[MetricFamily]:
    labels = [f"{cluster},{label('node', state.name)}" for state in states]
    yield from field_families("nodetide_node_", _STATE, labels, states)
    unlisted = Column(labels, [state.unlisted or None for state in states])
    yield family("nodetide_node_unlisted", "1 for each node that the scheduler does not list.", unlisted)
    up_labels = [their_labels for their_labels, state in zip(labels, states, strict=True) if state.up]
    samples = [reading.without_jobs for reading, state in zip(readings, states, strict=True) if reading and state.up]
    yield from field_families("nodetide_node_", _SAMPLE, up_labels, samples)
    yield from _sample_families(up_labels, samples)
    yield from _traffic_families(up_labels, samples)
    yield from _agent_families(up_labels, samples)
    yield from _delivery_families(labels, readings)
    yield from _gpu_families(up_labels, samples)
    yield from extra_families(up_labels, samples)


def _sample_families(labels: list[str], samples: list[Sample]) -> Iterator[MetricFamily]:
    for index, minutes in ((1, 5), (2, 15)):
        loads = Column(labels, [sample.load[index] if sample.load else None for sample in samples])
        yield family(f"nodetide_node_load{minutes}", f"The load average over {minutes} minutes.", loads)
    yield family(
        "nodetide_node_cpu_mode_ratio",
        "The share of CPU time, by mode.",
        *(Column(labels, list(map(attrgetter(f"cpu_{mode}"), samples)), label("mode", mode)) for mode in _CPU_MODES),
    )
    pressed_labels, pressures = _having(labels, samples, "pressure")
    yield family(
        "nodetide_node_pressure_ratio",
        "The share of recent time in which tasks waited, by resource.",
        *(
            Column(pressed_labels, list(map(attrgetter(field), pressures)), label("resource", resource))
            for field, resource in _PRESSURES.items()
        ),
    )
    strays = [None if sample.strays is None else _stray_processes(sample.strays) for sample in samples]
    yield family("nodetide_node_stray_processes", "Users' processes outside any job.", Column(labels, strays))


def _stray_processes(strays: list[StrayUse]) -> int:
    return sum(use.procs for use in strays if not use.unnamed_jobs)


def _traffic_families(labels: list[str], samples: list[Sample]) -> Iterator[MetricFamily]:
    devices = {label("device", device): _having(labels, samples, field) for field, device in _DEVICES.items()}
    for name, field, help_text in _TRAFFIC:
        columns = (
            Column(their_labels, list(map(attrgetter(field), traffic)), device)
            for device, (their_labels, traffic) in devices.items()
        )
        yield family(f"nodetide_node_{name}", help_text, *columns)


def _agent_families(labels: list[str], samples: list[Sample]) -> Iterator[MetricFamily]:
    rows = list(zip(labels, samples, strict=True))
    versions = (
        (f"{node},{label('version', sample.agent_version)}", 1) for node, sample in rows if sample.agent_version
    )
    yield family("nodetide_agent_info", "The agent's release.", series(versions))
    failed = (
        (f"{node},{label('source', source)}", 1)
        for node, sample in rows
        for source, health in (sample.sources or {}).items()
        if health != SOURCE_OK
    )
    yield family("nodetide_agent_source_failed", "1 for each source that the agent cannot read.", series(failed))
    omitted = ((node, sample.jobs_omitted) for node, sample in rows if sample.jobs_omitted)
    yield family("nodetide_agent_omitted_jobs", "Jobs that did not fit in the sample, if any.", series(omitted))


def _delivery_families(labels: list[str], readings: list[Reading | None]) -> Iterator[MetricFamily]:
    # What an agent dropped stays true after it has gone silent, so these do not expire with its sample.
    known = [(their_labels, reading) for their_labels, reading in zip(labels, readings, strict=True) if reading]
    known_labels = [their_labels for their_labels, _ in known]
    deliveries = [reading.delivery or Delivery() for _, reading in known]
    yield from field_families("nodetide_agent_", _DELIVERY, known_labels, deliveries)
    taken = Column(known_labels, [reading.taken / 1000 for _, reading in known])
    yield family("nodetide_agent_last_sample_timestamp_seconds", "When the newest sample was taken.", taken)


def _gpu_families(labels: list[str], samples: list[Sample]) -> Iterator[MetricFamily]:
    gpus = {
        f"{node},{label('uuid', gpu.uuid)}": gpu
        for node, sample in zip(labels, samples, strict=True)
        for gpu in sample.gpus or ()
    }
    yield from field_families("nodetide_gpu_", _GPU, list(gpus), list(gpus.values()))
    throttled = ((key, None if gpu.throttled is None else bool(gpu.throttled)) for key, gpu in gpus.items())
    yield family("nodetide_gpu_throttled", "1 if the GPU's clocks are held down.", series(throttled))
    healths = {key: gpu.health for key, gpu in gpus.items() if gpu.health}
    yield from field_families("nodetide_gpu_", _GPU_HEALTH, list(healths), list(healths.values()))
    verdicts = ((key, health.recovery != "none") for key, health in healths.items() if health.recovery)
    yield family("nodetide_gpu_needs_recovery", "1 if the driver asks for a reset or a reboot.", series(verdicts))
    xids = {
        f"{key},{label('xid', str(xid.code))}": xid.count
        for key, health in healths.items()
        for xid in health.xids or ()
    }
    yield family(
        "nodetide_gpu_xids_total", "Xid errors, of each code that has come within a day.", series(xids.items())
    )
    described = (
        (f"{key},{label('model', gpu.model or '')},{label('parent', gpu.parent or '')}", 1) for key, gpu in gpus.items()
    )
    yield family("nodetide_gpu_info", "The GPU's model, and a partition's parent.", series(described))


def _having(labels: list[str], samples: list[Sample], field: str) -> tuple[list[str], list[object]]:
    """Return the labels and that field of the samples that have it."""
    values = list(map(attrgetter(field), samples))
    return (
        [their_labels for their_labels, value in zip(labels, values, strict=True) if value is not None],
        [value for value in values if value is not None],
    )
