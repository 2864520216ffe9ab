"""What one of several detectors keeps of the jobs that the others watch."""

from msgspec import field

from nodetide_consumers.model.narrow import narrowed
from nodetide_schemas.sample import JobSample
from nodetide_schemas.scheduler import Job, Snapshot

OtherPart = narrowed(JobSample, ("id", "kind", "user", "cpus_used", "oom_kills", "gpus"), unknown=("inside",))
"""Enough to tell whose a node's load, GPUs and kills are, and to list its jobs."""

OtherJob = narrowed(Job, ("id", "user", "state", "allocations"))


class SharedSnapshot(Snapshot, kw_only=True):
    others: list[Job] = field(default_factory=list, name="others, which no poller sends")
    """Each is an OtherJob, and is not in `jobs`."""
