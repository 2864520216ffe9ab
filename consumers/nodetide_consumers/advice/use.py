"""What a run held and used, gathered from accounting, the store and live samples."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodetide_consumers.model.arithmetic import ratio, total
from nodetide_consumers.store.sample_rows import mem_needed
from nodetide_schemas.history import Run, Usage
from nodetide_schemas.review import NodeUse
from nodetide_schemas.scheduler import Allocation, Job
from nodetide_schemas.state import JobDetail, JobState, PartState


@dataclass(frozen=True)
class RunUse:
    job: Job
    elapsed: float
    nodes: list[NodeUse]
    samples: int
    """Stored samples of the node that has fewest. With none, `nodes` shows only the present."""
    sampled_for: float
    """The time that the stored samples span, on the node where that is shortest."""

    @property
    def node_count(self) -> int:
        return len(self.job.allocations) or self.job.nodes or len(self.nodes) or 1

    @property
    def is_whole(self) -> bool:
        """Every node measured it."""
        return len(self.nodes) >= self.node_count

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
    def cpus_used(self) -> float | None:
        measured = self.summed("cpus_used")
        accounted = ratio(self.job.cpu_s, self.elapsed)
        # Accounting's CPU time wins once the run has ended. Of a killed job it may have none at all.
        return accounted if measured is None or (self.job.end and accounted) else measured

    @property
    def gpus_used(self) -> float | None:
        used = [node.gpus_used for node in self.nodes if node.gpus_alloc]
        return total(used) if self.is_whole and None not in used else None

    @property
    def ran_out_of_memory(self) -> bool:
        killed = any(node.oom_kills for node in self.nodes)
        return self.job.state == "out_of_memory" or (killed and self.job.state != "timeout")


def highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def run_uses(detail: JobDetail, now: int) -> list[RunUse]:
    """Return the latest run of the job, or of each task of an array."""
    stored = {run.id: run for run in detail.runs}
    live = {state.id: state for state in detail.tasks or [detail.job]}
    ids = list(stored | live) if detail.tasks else [detail.job.id]
    uses = []
    for job_id in ids:
        run, state = stored.get(job_id), live.get(job_id)
        job = _record(job_id, run, state, detail.scheduled)
        if run is not None and (job.start is None or (run.job and run.job.start != job.start)):
            run = None  # an earlier run of a job that was requeued
        uses.append(_run_use(job, run, [part for part in detail.parts if part.job == job_id], now))
    # A job that touches no GPU is sampled just as one whose GPUs cannot be read. Only this finding tells them apart.
    if any(finding.rule == "job_gpu_idle" for finding in detail.findings):
        for node in (node for use in uses for node in use.nodes if node.gpus_alloc and node.gpus_touched is None):
            node.gpus_touched, node.gpus_used, node.gpu_efficiency = 0, 0.0, 0.0
    return uses


def run_before(job: Job, detail: JobDetail, now: int) -> RunUse | None:
    """Return the latest run of a job that waits again. Another submit time may mean another job with the same id."""
    for run in reversed(detail.runs):
        if run.job and run.job.start and run.job.end and (run.id, run.job.submit) == (job.id, job.submit):
            return _run_use(run.job, run, [], now)
    return None


def _record(job_id: str, run: Run | None, state: JobState | None, scheduled: Job | None) -> Job:
    """Return the fullest of the scheduler's records, or what stands in for one."""
    if scheduled is not None and scheduled.id == job_id and scheduled.held:
        return scheduled  # A stored run cannot tell that its job is on hold now.
    if run and run.job and run.source == "accounting" and (state is None or state.start == run.job.start):
        return run.job
    if scheduled is not None and scheduled.id == job_id:
        return scheduled
    if run and run.job and (state is None or (state.start, state.state) == (run.job.start, run.job.state)):
        return run.job
    if state is None:
        usage = run.usage if run else None
        start, end = (usage.first_taken, usage.last_taken) if usage else (None, None)
        return Job(id=job_id, state="unknown", start=start, end=end)
    return Job(
        id=job_id,
        display_id=state.display_id,
        count=state.count,
        state=state.state,
        reason=state.reason,
        submit=state.submit,
        start=state.start,
        end=state.end,
        time_limit=state.time_limit,
        nodes=state.nodes,
        cpus=round(state.cpus_alloc) if state.cpus_alloc else None,
        mem=state.mem_alloc,
        gpus=state.gpus_alloc,
    )


def _run_use(job: Job, run: Run | None, parts: list[PartState], now: int) -> RunUse:
    elapsed = 0.0
    if job.start is not None:
        elapsed = max(0, (job.end or now) - job.start) / 1000 - (job.time_suspended or 0)
    if job.end and job.time_used is not None:
        elapsed = job.time_used
    measured = (run and run.by_node) or {part.node: usage for part in parts if (usage := _present_usage(part, elapsed))}
    held = {_short(allocation.node): allocation for allocation in job.allocations}
    nodes = [_node_use(name, usage, held.get(_short(name)), job) for name, usage in measured.items()]
    samples = min((usage.samples for usage in measured.values()), default=0)
    return RunUse(job, max(0, elapsed), nodes, samples, min(map(_span, measured.values()), default=0))


def _span(usage: Usage) -> float:
    # Each sample stands for the interval before it, so the first and last span one interval too few.
    return (usage.last_taken - usage.first_taken) / 1000 * usage.samples / max(1, usage.samples - 1)


def _short(host: str) -> str:
    return host.partition(".")[0]


def _present_usage(part: PartState, elapsed: float) -> Usage | None:
    """Stand in for the store, where there is none or it is behind."""
    sample = part.measured
    if sample is None:
        return None
    mem = mem_needed(sample)
    return Usage(
        first_taken=0,
        last_taken=0,
        samples=0,
        cpus=part.cpus_alloc,
        cpus_used=ratio(sample.cpu_s, elapsed),
        mem_peak=mem,
        mem_anon_peak=None if mem is None or sample.mem_shared is None else mem - sample.mem_shared,
        mem_shared_peak=sample.mem_shared,
        mem_cache_peak=sample.mem_cache,
        mem_kernel_peak=sample.mem_kernel_peak,
        mem_limit=part.mem_alloc,
        oom_kills=sample.oom_kills,
    )


def _node_use(name: str, usage: Usage, held: Allocation | None, job: Job) -> NodeUse:
    count = len(job.allocations) or job.nodes or 1
    cpus = (held and held.cpus) or usage.cpus or ratio(job.cpus, count)
    mem = (held and held.mem) or (job.mem and job.mem // count) or usage.mem_limit
    gpus = held.gpus if held and held.gpus is not None else (job.gpus and job.gpus // count) or usage.gpus
    gpus_used = ratio(usage.gpu_s, _span(usage))
    return NodeUse(
        node=held.node if held else name,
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
        mem_efficiency=ratio(usage.mem_peak, mem),
        gpus_alloc=gpus or None,
        gpus_touched=usage.gpus,
        gpus_used=gpus_used,
        gpu_efficiency=ratio(gpus_used, gpus),
        oom_kills=usage.oom_kills,
    )
