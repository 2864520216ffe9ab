"""What one of several detectors keeps of the nodes and jobs that the others watch."""

from msgspec import field

from nodetide_consumers.model.narrow import narrowed
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Job, Snapshot

OtherPart = narrowed(JobSample, ("id", "kind", "user", "cpus_used", "oom_kills", "gpus"), unknown=("inside",))
"""Enough to tell whose a node's load, GPUs and kills are, and to list its jobs."""

_OF_A_MESSAGE = {"v", "cluster", "node", "ts", "epoch", "seq", "interval", "age", "prior_boot"}
_FOR_THE_FLEET = {"uname", "mem_total", "mem_available", "swap", "pressure", "extra"}
_KEPT = _OF_A_MESSAGE | _FOR_THE_FLEET
OtherNode = narrowed(
    Sample,
    _KEPT,
    unknown=set(Sample.__struct_fields__) - _KEPT - {"jobs"},
    jobs=list[OtherPart] | None,  # type: ignore[valid-type]
)
"""Enough for the rules that one replica runs for the whole fleet."""

OtherJob = narrowed(Job, ("id", "user", "state", "allocations"))


class SharedSnapshot(Snapshot, kw_only=True):
    others: list[Job] = field(default_factory=list, name="others, which no poller sends")
    """Each is an OtherJob, and is not in `jobs`."""
