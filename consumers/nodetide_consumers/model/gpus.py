"""Which GPUs are a job's: those that it has processes on, and those that the scheduler gave it.

A scheduler names a GPU by its place in a list, and does not say which list. Slurm's is in the order of the device
files, unless gres.conf has AutoDetect, which puts it in the order of the PCI bus. So both orders are tried against the
GPUs on which jobs have processes, and a GPU is named only if all the orders that fit agree on it.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from nodetide_consumers.model.arithmetic import storable_total, total
from nodetide_schemas.sample import Gpu, JobGpu, Sample
from nodetide_schemas.scheduler import Allocation
from nodetide_schemas.state import HeldGpu

Order = Sequence[Gpu]


class JobGpus(NamedTuple):
    """One job's GPUs on one node. Together they are never more than the scheduler allocated."""

    named: list[HeldGpu]
    unnamed: int = 0
    """GPUs that it holds and has no process on, and that cannot be told from others."""
    unnamed_util: float | None = None
    """The most that it can be using any of those, if that is known."""

    @property
    def used(self) -> float | None:
        """The summed utilisation of them all, or None if any is unknown."""
        utils = [gpu.util for gpu in self.named]
        if self.unnamed:
            utils.append(0.0 if self.unnamed_util == 0 else None)
        return None if None in utils else total(utils)


NO_GPUS = JobGpus([])


def whole_gpus(sample: Sample) -> list[Gpu]:
    """Return the node's GPUs without their partitions, which would count them twice."""
    return [gpu for gpu in sample.gpus or () if gpu.parent is None]


def usable_gpus(sample: Sample) -> list[Gpu]:
    """Return what processes run on, and what Slurm hands out: each GPU's partitions, or else the GPU."""
    partitioned = {gpu.parent for gpu in sample.gpus or ()}
    return [gpu for gpu in sample.gpus or () if gpu.uuid not in partitioned]


def attribute_gpus(sample: Sample, allocations: Mapping[str, Allocation], configured: int | None) -> dict[str, JobGpus]:
    """Return the GPUs of each job on a node that has any, by job id.

    `allocations` is what jobs hold on this node, and `configured` the scheduler's count of its GPUs.
    """
    uses = {job.id: job.gpus for job in sample.jobs or () if job.gpus}
    held = {job_id: allocation for job_id, allocation in allocations.items() if allocation.gpus}
    if not uses and not held:
        return {}
    node = _NodeGpus(sample, uses, held, configured)
    return {job_id: node.of_job(uses.get(job_id, []), held.get(job_id)) for job_id in uses | held}


GpuUse = tuple[int | None, float | None, int | None]
"""How many GPUs a job has processes on, the summed utilisation of those that it holds, and its GPU memory."""

UNKNOWN_GPU_USE: GpuUse = (None, None, None)


def needs_allocations(sample: Sample) -> bool:
    """Tell whether the sample alone leaves open how busy some job's GPUs are.

    It does if a device that no job has a process on may be working, since the job that holds it then counts as its
    user. It also does if several jobs have opened one device, since it may belong to only one of them.
    """
    claims = _claims(sample)
    return len(set(claims)) < len(claims) or not _unclaimed_are_idle(sample, claims)


def gpu_use(sample: Sample, allocations: Mapping[str, Allocation], configured: int | None) -> dict[str, GpuUse]:
    """Return what is stored of each job's GPUs, by job id. `allocations` may be empty unless `needs_allocations`."""
    attributed = attribute_gpus(sample, allocations, configured)
    # A job with no process on a GPU uses none if all that it could hold are idle, whichever those are.
    are_idle = sample.gpus and _unclaimed_are_idle(sample, _claims(sample))
    untouched: GpuUse = (0, 0.0, None) if are_idle else UNKNOWN_GPU_USE
    uses: dict[str, GpuUse] = {}
    for job in sample.jobs or ():
        gpus = attributed.get(job.id)
        if gpus is None:
            uses[job.id] = untouched
        elif job.gpus:
            uses[job.id] = sum(gpu.touched for gpu in gpus.named), gpus.used, storable_total(g.mem for g in job.gpus)
        else:
            uses[job.id] = UNKNOWN_GPU_USE if gpus.used is None else (0, gpus.used, None)
    return uses


def _claims(sample: Sample) -> list[str]:
    """Return each device once for every job that has a process on it."""
    return [use.uuid for job in sample.jobs or () if job.gpus for use in job.gpus]


def _unclaimed_are_idle(sample: Sample, claims: Container[str]) -> bool:
    return all(gpu.util == 0 or gpu.uuid in claims for gpu in usable_gpus(sample))


class _NodeGpus:
    def __init__(
        self, sample: Sample, uses: Mapping[str, list[JobGpu]], held: Mapping[str, Allocation], configured: int | None
    ) -> None:
        self._devices = {gpu.uuid: gpu for gpu in sample.gpus or ()}
        self._usable = usable_gpus(sample)
        self._users = Counter(use.uuid for job_uses in uses.values() for use in job_uses)
        self._matches_scheduler = configured in (None, len(self._usable))
        # An index cannot be trusted if the scheduler counts more or fewer GPUs than the driver shows, nor on a node
        # with partitions, which Slurm sorts in neither of the two orders.
        has_order = self._matches_scheduler and len(self._usable) == len(self._devices)
        self._bus_order: list[Order] = [self._usable] if has_order else []
        file_order = [sorted(order, key=lambda gpu: gpu.minor or 0) for order in self._bus_order]
        self._slurm_orders = [
            order
            for order in (*self._bus_order, *file_order)
            if all(_fits(order, held[job_id], uses[job_id]) for job_id in uses.keys() & held.keys())
        ]

    def of_job(self, uses: list[JobGpu], allocation: Allocation | None) -> JobGpus:
        named = [self._touched(use) for use in uses]
        if allocation is None or not (count := allocation.gpus) or len(named) == count:
            return JobGpus(named)
        if len(named) > count:
            # Where nothing confines a job, a program may open every GPU that it sees. Its own are the busiest of them.
            return JobGpus(sorted(named, key=lambda gpu: (gpu.util or 0, gpu.mem or 0), reverse=True)[:count])
        touched = {gpu.uuid for gpu in named}
        choices = [choice - touched for choice in self._choices(allocation) if touched <= choice]
        certain = set.intersection(*choices) if choices else set()
        for uuid, device in self._devices.items():
            if uuid in certain and len(named) < count:
                named.append(HeldGpu(uuid=uuid, touched=False, util=self._unclaimed_util(device), device=device))
        possible = set().union(*choices) - certain or {gpu.uuid for gpu in self._usable} - touched - certain
        utils = [self._unclaimed_util(self._devices[uuid]) for uuid in possible]
        known = [util for util in utils if util is not None]
        return JobGpus(named, count - len(named), max(known) if known and len(known) == len(utils) else None)

    def _touched(self, use: JobGpu) -> HeldGpu:
        device, util = self._devices.get(use.uuid), use.util
        if util is None and device is not None and (self._users[use.uuid] == 1 or device.util == 0):
            util = device.util
        return HeldGpu(uuid=use.uuid, touched=True, util=util, mem=use.mem, device=device)

    def _unclaimed_util(self, device: Gpu) -> float | None:
        """Work that no job claims is the holder's: its processes may be hidden from the agent."""
        return 0.0 if device.uuid in self._users else device.util

    def _choices(self, allocation: Allocation) -> list[set[str]]:
        """Return each set of devices that the allocation may mean, or none if it could mean any."""
        if self._matches_scheduler and allocation.gpus == len(self._usable):
            return [{gpu.uuid for gpu in self._usable}]
        if allocation.gpu_minors:
            return [_at(order, allocation.gpu_minors) for order in self._slurm_orders]
        names = allocation.gpu_ids or ()
        if indices := [int(name) for name in names if name.isdecimal()]:
            return [_at(order, indices) for order in self._bus_order]
        return [{uuid for uuid in self._devices if uuid.startswith(tuple(names))}] if names else []


def _at(order: Order, indices: Iterable[int]) -> set[str]:
    return {order[index].uuid for index in indices if index < len(order)}


def _fits(order: Order, allocation: Allocation, uses: list[JobGpu]) -> bool:
    """Tell whether a job is where this order puts it. One that is on more GPUs than it holds says nothing."""
    indices = allocation.gpu_minors or ()
    return len(uses) > len(indices) or {use.uuid for use in uses} <= _at(order, indices)
