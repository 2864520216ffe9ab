"""Nodes and jobs with both of their sides: what was measured and what was allocated."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from nodetide_consumers.model.gist import Checked, Gist, WithoutJobs
from nodetide_consumers.model.gpus import NO_GPUS, JobGpus, attribute_gpus
from nodetide_consumers.model.run_figures import are_all_nodes, node_count
from nodetide_schemas.inside import Inside
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, Delivery, JobSample, Sample, is_session
from nodetide_schemas.scheduler import ACTIVE_STATES, Allocation, Job, Node

_decode_gist = json.Decoder(Gist).decode
_decode_checked = json.Decoder(Checked).decode
_decode_without_jobs = json.Decoder(WithoutJobs).decode
_decode_sample = json.Decoder(Sample).decode
_decode_look = json.Decoder(Inside).decode

# A job is looked inside about once a minute, but no more often than it is sampled.
_LOOK_IS_RECENT_MS = 150_000


class KeptLook(Struct, gc=False):
    """The latest look inside a job, which only some samples have."""

    content: Inside | bytes
    since: int
    """The life of the job that it is of."""
    taken: int


class Reading(Struct, gc=False):
    """A node's newest sample, when it was taken by the broker's clock, and the newest word on its spool."""

    content: Sample | bytes
    """The sample, or the message that holds it, which is valid as far as Checked goes."""
    host: str
    ts: int
    taken: int
    delivery: Delivery | None
    epoch: str
    seq: int
    interval: float
    prior_boot: bool
    rival: "Reading | None" = None
    """The latest reading from another agent that reports under the same name, for as long as that is current."""
    looks: Mapping[str, KeptLook] | None = None
    """By job id."""

    @property
    def sample(self) -> Sample:
        """The whole sample. If it is kept as a message, each use decodes it."""
        try:
            return self._as(_decode_sample)
        except (DecodeError, UnicodeDecodeError):
            return self._as(_decode_checked)

    @property
    def gist(self) -> Sample:
        return self._as(_decode_gist)

    @property
    def without_jobs(self) -> Sample:
        return self._as(_decode_without_jobs)

    def _as(self, decode: Callable[[bytes], Sample]) -> Sample:
        return decode(self.content) if isinstance(self.content, bytes) else self.content

    def is_current(self, now: int) -> bool:
        return not self.prior_boot and now - self.taken <= CURRENT_FOR_INTERVALS * 1000 * self.interval

    def look_inside(self, job: JobSample) -> Inside | None:
        """Return the latest look inside one of this sample's jobs, if it is recent."""
        kept = self.looks.get(job.id) if self.looks else None
        if (
            kept is None
            or kept.since != job.since
            or self.taken - kept.taken > _LOOK_IS_RECENT_MS + 1000 * self.interval
        ):
            return None
        try:
            return _decode_look(kept.content) if isinstance(kept.content, bytes) else kept.content
        except (DecodeError, UnicodeDecodeError):  # nothing has checked it before
            return None

    @property
    def clock_skew(self) -> float:
        """Seconds by which the node's clock is ahead of the broker's."""
        return (self.ts - self.taken) / 1000


class LiveNode(Struct, gc=False):
    """A node under the scheduler's name for it, or else its agent's."""

    name: str
    reading: Reading | None
    """The newest reading, however old."""
    sample: Sample | None
    """That reading's sample, if it is current."""
    scheduled: Node | None
    allocations: Mapping[str, Allocation]
    """What active jobs hold here, by job id."""
    under_batch_system: bool = False
    """The cluster has a scheduler that hands out nodes, so that process sessions are not its jobs."""
    unlisted: bool = False
    """That scheduler does not list this node."""
    _job_gpus: dict[str, JobGpus] | None = None

    @property
    def jobs(self) -> Sequence[JobSample]:
        """The jobs in its current sample. Under a batch system that leaves out process sessions."""
        measured = (self.sample and self.sample.jobs) or ()
        return [job for job in measured if not is_session(job)] if self.under_batch_system else measured

    @property
    def job_gpus(self) -> dict[str, JobGpus]:
        """The GPUs of each job here that has any. They are worked out for all jobs at once, when first needed."""
        if self._job_gpus is None:
            configured = self.scheduled.gpus if self.scheduled else None
            self._job_gpus = attribute_gpus(self.sample, self.allocations, configured) if self.sample else {}
        return self._job_gpus

    def without_sample(self) -> "LiveNode":
        """Return what a job's summary needs of the node."""
        return replace(self, sample=None, _job_gpus=self.job_gpus)


class JobPart(Struct, gc=False):
    """A job in the current sample of one node."""

    node: LiveNode
    measured: JobSample
    allocation: Allocation | None

    @property
    def cpus(self) -> float | None:
        """The CPUs that it holds here. The scheduler's count wins over the cgroup's."""
        return (self.allocation and self.allocation.cpus) or self.measured.cpus

    @property
    def mem(self) -> int | None:
        """The memory that it holds here."""
        return (self.allocation and self.allocation.mem) or self.measured.mem_limit

    @property
    def inside(self) -> Inside | None:
        return self.node.reading.look_inside(self.measured) if self.node.reading else None

    @property
    def gpus(self) -> JobGpus:
        return self.node.job_gpus.get(self.measured.id, NO_GPUS)


class LiveJob(Struct, gc=False):
    """A job that the scheduler or a node knows. The scheduler may think it pending or ended while it has parts."""

    id: str
    scheduled: Job | None
    parts: list[JobPart]

    @property
    def user(self) -> str | None:
        """The owner's name, or else the user id."""
        if self.scheduled is not None and self.scheduled.user is not None:
            return self.scheduled.user
        uid = None if self.scheduled is None else self.scheduled.uid
        for part in self.parts:
            if part.measured.user is not None:
                return part.measured.user
            if uid is None:
                uid = part.measured.uid
        return None if uid is None else str(uid)

    @property
    def unlisted(self) -> bool:
        """It runs outside the scheduler: a session, or a pod or another scheduler's job on an unlisted node.

        A job that the scheduler knows is the cluster's wherever it runs, since an agent may have its node's name wrong.
        """
        return self.scheduled is None and all(
            part.node.unlisted or (part.node.under_batch_system and is_session(part.measured)) for part in self.parts
        )

    @property
    def nodes_reporting(self) -> int:
        return len(self.parts) if len(self.parts) < 2 else len({part.node.name for part in self.parts})

    @property
    def is_whole(self) -> bool:
        """Every node that it holds reports it. Without a scheduler, the nodes that report are all that is known."""
        job = self.scheduled
        if job is None:
            return True
        return job.state in ACTIVE_STATES and are_all_nodes(self.nodes_reporting, node_count(job))
