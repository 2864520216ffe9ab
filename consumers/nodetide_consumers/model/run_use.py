"""What one run held and used from its start to its end, or to now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from nodetide_consumers.model import run_figures
from nodetide_consumers.model.arithmetic import highest, ratio, total
from nodetide_consumers.model.lives import gpu_figures, sampled_span
from nodetide_consumers.model.measures import mem_needed
from nodetide_consumers.model.node_names import NodeNames
from nodetide_consumers.model.run_figures import MeasuredPart, MeasuredRun, Peak, measured_run, node_count
from nodetide_schemas.history import Run, Usage
from nodetide_schemas.review import NodeUse
from nodetide_schemas.scheduler import Allocation, Job
from nodetide_schemas.state import PartState

_figures = attrgetter(*MeasuredPart._fields[2:])


@dataclass(frozen=True)
class RunUse:
    job: Job
    elapsed: float
    measured: MeasuredRun
    nodes: list[NodeUse]
    gpu_nodes: list[NodeUse]
    """Those of `nodes` on which it holds GPUs, or may."""
    samples: int
    """Stored samples of the node that has fewest. With none, `nodes` shows only the present."""
    sampled_for: float
    """The time that the stored samples span, on the node where that is shortest."""
    start_is_known: bool
    """False if only samples tell of the run, so that it may have begun long before the first of them."""

    @property
    def node_count(self) -> int:
        return node_count(self.job) or len(self.nodes) or 1

    @property
    def is_whole(self) -> bool:
        """Every node measured it."""
        return run_figures.is_wholly_measured(self.job, self.measured)

    def summed(self, field: str) -> float | None:
        """Return a field's sum over the nodes, unless some node lacks it."""
        values = [getattr(node, field) for node in self.nodes]
        return sum(values) if self.is_whole and None not in values else None

    @property
    def cpus_alloc(self) -> float | None:
        return self.job.cpus or self.summed("cpus_alloc")

    @property
    def mem_alloc(self) -> float | None:
        return self.job.mem or self.summed("mem_alloc")

    @property
    def gpus_alloc(self) -> int | None:
        return self.job.gpus or (total(node.gpus_alloc for node in self.gpu_nodes) if self.is_whole else None)

    @property
    def cpu_s(self) -> float | None:
        return run_figures.cpu_time(self.job, self.measured)

    @property
    def cpus_used(self) -> float | None:
        """CPUs in use, on average."""
        # The mean of the sampled rates stands in where there is no CPU time to divide, or no time to divide it by.
        has_cpu_time = self.measured.cpu_s is not None or bool(self.job.end and self.job.cpu_s)
        if not (has_cpu_time and self.start_is_known) and (sampled := self.summed("cpus_used")) is not None:
            return sampled
        return run_figures.mean_cpus(self.job, self.measured, self.elapsed)

    @property
    def peak(self) -> Peak | None:
        return run_figures.peak_memory(self.job, self.measured)

    @property
    def mem_peak(self) -> int | None:
        return peak.size if (peak := self.peak) else None

    @property
    def gpus_used(self) -> float | None:
        """The sum of its GPUs' utilisation, on average."""
        used = [node.gpus_used for node in self.gpu_nodes]
        return total(used) if self.is_whole and None not in used else None

    @property
    def ran_out_of_memory(self) -> bool:
        return run_figures.ran_out_of_memory(self.job, self.measured)

    @property
    def has_failed_inside(self) -> bool:
        """A step or a process failed, whatever the job's own state says."""
        return bool(self.job.failed_step or self.job.failed_step_state) or self.ran_out_of_memory


def record_of(run: Run) -> Job:
    """Return the scheduler's record of a stored run, or what its samples suggest in its place."""
    if run.job is not None:
        return run.job
    start, end = (run.usage.first_taken, run.usage.last_taken) if run.usage else (None, None)
    return Job(id=run.id, name=run.name, state="unknown", start=start, end=end, nodes=len(run.by_node))


def run_use(job: Job, run: Run | None, parts: Sequence[PartState], now: int) -> RunUse:
    """Join the scheduler's record to the stored run, or to the live parts where the store has no sample of it."""
    elapsed = run_figures.elapsed(job, now)
    if run is not None and run.by_node:
        by_node, stored_names, start_is_known = run.by_node, run.node_names, run.job is not None
    else:
        by_node = {part.node: usage for part in parts if (usage := _present_usage(part, elapsed, now))}
        stored_names, start_is_known = {}, True
    held = _allocations_by_host(job, by_node, stored_names)
    nodes = {host: _node_use(host, usage, held.get(host), job) for host, usage in by_node.items()}
    gpu_nodes = [use for host, use in nodes.items() if use.gpus_alloc or (job.gpus and _may_hold_gpus(held.get(host)))]
    measured = measured_run([MeasuredPart(host, usage.last_taken, *_figures(usage)) for host, usage in by_node.items()])
    for use in nodes.values():
        use.mem_peak = _node_peak(use, job, measured)
        use.mem_efficiency = ratio(use.mem_peak, use.mem_alloc)
    return RunUse(
        job,
        elapsed,
        measured,
        list(nodes.values()),
        gpu_nodes,
        samples=min((usage.samples for usage in by_node.values()), default=0),
        sampled_for=min(map(sampled_span, by_node.values()), default=0),
        start_is_known=start_is_known,
    )


def _node_peak(use: NodeUse, job: Job, measured: MeasuredRun) -> int | None:
    """Accounting does not say on which node a peak was, so it counts only for a job that has one."""
    if (node_count(job) or measured.nodes) == 1:
        peak = run_figures.peak_memory(job, measured)
        return peak.size if peak else None
    limit = use.mem_alloc if use.oom_kills and run_figures.ran_out_of_memory(job, measured) else None
    between_samples = use.mem_kernel_peak and max(0, use.mem_kernel_peak - (use.mem_cache or 0))
    return highest((use.mem_peak, between_samples, limit))


def _allocations_by_host(
    job: Job, hosts: Mapping[str, Usage], stored_names: Mapping[str, str]
) -> dict[str, Allocation]:
    if not hosts:
        return {}
    allocations = {allocation.node: allocation for allocation in job.allocations}
    names = NodeNames((node, None) for node in allocations)
    return {host: allocations[node] for host in hosts if (node := names.find(stored_names.get(host, host)))}


def _may_hold_gpus(held: Allocation | None) -> bool:
    return held is None or held.gpus is None


def _present_usage(part: PartState, elapsed: float, now: int) -> Usage | None:
    """Stand in for the store, where there is none or it is behind."""
    sample = part.measured
    if sample is None:
        return None
    mem, touched = mem_needed(sample), sum(gpu.touched for gpu in part.gpus)
    return Usage(
        first_taken=now,
        last_taken=now,
        samples=0,
        cpus=part.cpus_alloc,
        cpu_s=sample.cpu_s,
        cpus_used=ratio(sample.cpu_s, elapsed),
        mem_peak=mem,
        mem_anon_peak=None if mem is None or sample.mem_shared is None else mem - sample.mem_shared,
        mem_shared_peak=sample.mem_shared,
        mem_cache_peak=sample.mem_cache,
        mem_kernel_peak=sample.mem_kernel_peak,
        mem_limit=part.mem_alloc,
        oom_kills=sample.oom_kills,
        procs_peak=sample.procs,
        gpus=touched if touched or part.gpus_used is not None else None,
        gpus_used=part.gpus_used,
        gpu_samples=0,
    )


def _node_use(host: str, usage: Usage, held: Allocation | None, job: Job) -> NodeUse:
    # A job's totals say what it holds on a node only if it has just one. They need not be split evenly.
    alone = job if (node_count(job) or 1) == 1 else None
    cpus = (held and held.cpus) or (alone and alone.cpus) or usage.cpus
    mem = (held and held.mem) or (alone and alone.mem) or usage.mem_limit
    touched, gpus_used = gpu_figures(usage)
    if held and held.gpus is not None:
        gpus = held.gpus or None
    else:
        gpus = (alone and alone.gpus) or (None if job.gpus else touched) or None
    if gpus and touched:
        touched = min(touched, gpus)  # a program may open GPUs that it does not hold
    elif not (gpus or touched or job.gpus):
        touched = gpus_used = None
    return NodeUse(
        node=held.node if held else host,
        cpus_alloc=cpus,
        cpus_used=usage.cpus_used,
        cpus_used_peak=usage.cpus_used_peak,
        cpu_efficiency=ratio(usage.cpus_used, cpus),
        mem_alloc=mem,
        mem_peak=usage.mem_peak,
        mem_anon=usage.mem_anon_peak,
        mem_shared=usage.mem_shared_peak,
        mem_cache=usage.mem_cache_peak,
        mem_kernel_peak=usage.mem_kernel_peak,
        gpus_alloc=gpus,
        gpus_touched=touched,
        gpus_used=gpus_used,
        gpu_efficiency=ratio(gpus_used, gpus),
        gpus_sm_active=usage.gpus_sm_active,
        gpus_tensor_active=usage.gpus_tensor_active,
        gpus_mem_active=usage.gpus_mem_active,
        gpu_energy_j=usage.gpu_energy_j,
        oom_kills=usage.oom_kills,
        procs_peak=usage.procs_peak,
    )
