"""Which GPUs are a job's: those that it has processes on, and those that the scheduler gave it."""

from nodetide_consumers.live.joined import JobPart
from nodetide_consumers.live.sums import total
from nodetide_schemas.sample import Gpu, Sample
from nodetide_schemas.state import HeldGpu


def whole_gpus(sample: Sample) -> list[Gpu]:
    """Return the node's GPUs without their MIG devices, which would count them twice."""
    return [gpu for gpu in sample.gpus or () if gpu.parent is None]


def held_gpus(part: JobPart) -> list[HeldGpu]:
    """Return the GPUs of one job on one node that can be identified."""
    sample = part.node.sample
    if sample is None or not (part.measured.gpus or (part.allocation and part.allocation.gpus)):
        return []
    devices = {gpu.uuid: gpu for gpu in sample.gpus or ()}
    used_by_others = {gpu.uuid for job in sample.jobs or () if job is not part.measured for gpu in job.gpus or ()}
    held = []
    for use in part.measured.gpus or ():
        device = devices.get(use.uuid)
        util = use.util
        if util is None and device is not None and use.uuid not in used_by_others:
            util = device.util
        held.append(HeldGpu(uuid=use.uuid, touched=True, util=util, mem=use.mem, device=device))
    touched = {gpu.uuid for gpu in held} | {gpu.device.parent for gpu in held if gpu.device}
    for device in _allocated_devices(sample, part):
        if device.uuid not in touched:
            # Work that no job claims is the holder's: its processes may be hidden from the agent.
            util = 0.0 if device.uuid in used_by_others else device.util
            held.append(HeldGpu(uuid=device.uuid, touched=False, util=util, device=device))
    return held


def gpus_used(part: JobPart, held: list[HeldGpu]) -> float | None:
    """Return the summed utilisation of all the GPUs that the job holds here, or None if any is unknown."""
    utils = [gpu.util for gpu in held]
    if part.node.sample is not None and part.allocation is not None and (part.allocation.gpus or 0) > len(held):
        # The scheduler did not say which GPUs. If all that no job touches are idle, then so are this job's.
        touched = {gpu.uuid for job in part.node.sample.jobs or () for gpu in job.gpus or ()}
        untouched = [gpu.util for gpu in whole_gpus(part.node.sample) if gpu.uuid not in touched]
        utils.append(0.0 if untouched and all(util == 0 for util in untouched) else None)
    return None if None in utils else total(utils)


def _allocated_devices(sample: Sample, part: JobPart) -> list[Gpu]:
    allocation, scheduled = part.allocation, part.node.scheduled
    if allocation is None or not allocation.gpus:
        return []
    devices = whole_gpus(sample)
    if allocation.gpu_ids:
        # An index is a place in the driver's list, which shifts when a GPU is missing.
        by_index = enumerate(devices) if scheduled is not None and scheduled.gpus == len(devices) else ()
        uuids = tuple(name for name in allocation.gpu_ids if not name.isdigit())
        named = [gpu for gpu in sample.gpus or () if gpu.uuid.startswith(uuids)]
        return named + [gpu for index, gpu in by_index if str(index) in allocation.gpu_ids]
    if not allocation.gpu_minors:
        return devices if allocation.gpus == len(devices) else []
    if scheduled is not None and scheduled.gpus == len(devices) > max(allocation.gpu_minors):
        # Schedulers count device files from 0, but AMD's start at 128. With none missing, their order decides.
        devices.sort(key=lambda gpu: gpu.minor or 0)
        return [devices[index] for index in allocation.gpu_minors]
    return [gpu for gpu in devices if gpu.minor in allocation.gpu_minors]
