"""Finds the jobs that a faulty GPU affects, and names GPUs in findings."""

from collections.abc import Sequence

from nodetide_consumers.model.gpus import NO_GPUS
from nodetide_consumers.model.joined import LiveNode
from nodetide_schemas.sample import Gpu


def jobs_on(node: LiveNode, gpus: Sequence[Gpu]) -> list[str]:
    """Return the jobs that hold any of these GPUs or a partition of one, or have a process there without holding it."""
    if node.sample is None:
        return []
    faulty = {gpu.uuid for gpu in gpus}
    faulty |= {gpu.uuid for gpu in node.sample.gpus or () if gpu.parent in faulty}
    using = [job.id for job in node.jobs if any(use.uuid in faulty for use in job.gpus or ())]
    held = {job: node.job_gpus.get(job, NO_GPUS).named for job in sorted(node.allocations)}
    return using + [job for job, named in held.items() if any(gpu.uuid in faulty for gpu in named)]


def gpu_names(gpus: Sequence[Gpu]) -> str:
    """Never name a GPU by a number: the device file, nvidia-smi and the scheduler may each give it another."""
    return ", ".join(f"{gpu.uuid} (PCI {gpu.pci})" if gpu.pci else gpu.uuid for gpu in gpus)
