"""Who is hurt by a faulty GPU."""

from collections.abc import Sequence

from nodetide_consumers.detect.facts import NodeFacts
from nodetide_consumers.live.gpus import held_gpus
from nodetide_consumers.live.joined import JobPart
from nodetide_schemas.sample import Gpu


def jobs_on(node: NodeFacts, gpus: Sequence[Gpu]) -> list[str]:
    """Return the jobs that hold any of these GPUs, or a MIG device of one."""
    uuids = {gpu.uuid for gpu in gpus}
    return [
        job.id
        for job in (node.sample and node.sample.jobs) or ()
        if any(
            held.uuid in uuids or (held.device is not None and held.device.parent in uuids)
            for held in held_gpus(JobPart(node.live, job, node.live.allocations.get(job.id)))
        )
    ]


def gpu_names(gpus: Sequence[Gpu]) -> str:
    return "GPU " + ", ".join(gpu.uuid if gpu.minor is None else str(gpu.minor) for gpu in gpus)
