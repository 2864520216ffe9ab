"""The data that a job moves. Only block devices are measured by job, and the rest by node."""

from nodetide_consumers.model.joined import JobPart
from nodetide_schemas.sample import Traffic


def rate(traffic: Traffic | None) -> float | None:
    """Return the bytes a second in both directions."""
    if traffic is None or (traffic.read_rate is None and traffic.write_rate is None):
        return None
    return (traffic.read_rate or 0) + (traffic.write_rate or 0)


def is_alone(part: JobPart) -> bool:
    return part.node.sample is not None and len(part.node.sample.jobs or ()) == 1


def node_traffic(part: JobPart) -> float:
    """Return the node's use of shared storage and of the fabric. One often runs over the other, so take the larger."""
    sample = part.node.sample
    if sample is None:
        return 0.0
    return max((rate(sample.lustre) or 0) + (rate(sample.nfs) or 0), rate(sample.infiniband) or 0)


def own_traffic(part: JobPart) -> float:
    """Return the traffic that is known to be the job's. That includes the node's only if it is alone there."""
    return (rate(part.measured.io) or 0) + (node_traffic(part) if is_alone(part) else 0)
