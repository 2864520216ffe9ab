"""The live state of a cluster: the answers of the HTTP API, and the messages of the `state` topic."""

from typing import Generic, Literal, TypeVar

from nodetide_schemas.findings import Finding
from nodetide_schemas.history import Run
from nodetide_schemas.inside import Inside
from nodetide_schemas.record import ClusterName, Name, Record, Time
from nodetide_schemas.review import JobReview
from nodetide_schemas.sample import Gpu, JobSample, Sample
from nodetide_schemas.scheduler import Job, Node

ItemT = TypeVar("ItemT")

WAIT_BOUNDS = (60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
"""The upper bounds of the wait-time histograms, in seconds."""


class NodeState(Record, kw_only=True):
    """A node. Measured values are absent unless it is `up`."""

    name: str
    """The scheduler's name for it, or else its agent's."""
    host: str | None = None
    """Its agent's name for it, where that differs."""
    up: bool
    """It has a current sample."""
    unlisted: bool = False
    """The scheduler does not list it, as with a login node. It is no part of the cluster's capacity."""
    sampled: Time | None = None
    """When its newest sample was taken, by the broker's clock."""
    clock_skew: float | None = None
    """How far its clock is ahead of the broker's."""
    state: str | None = None
    """Its state in the scheduler."""
    available: bool | None = None
    """The scheduler can give it new jobs."""
    flags: list[str] = []
    """The scheduler's conditions, such as `drain`."""
    reason: str | None = None
    """Why it is drained or down."""
    queues: list[str] = []
    """The queues that it belongs to."""
    jobs: int | None = None
    """Jobs on it."""
    sessions: int | None = None
    """Process sessions on it, if it has any and the cluster has a scheduler. Otherwise they are its jobs."""
    cpus: int | None = None
    """CPUs, by the scheduler or else the kernel."""
    cpus_alloc: float | None = None
    """CPUs allocated."""
    cpus_used: float | None = None
    """CPUs busy, in jobs or outside them."""
    cpu_busy: float | None = None
    """The share of its CPUs' time that was busy."""
    cpu_efficiency: float | None = None
    """CPUs that its jobs use, as a share of those allocated to them."""
    load1: float | None = None
    """The load average over a minute."""
    mem_total: int | None = None
    """Memory, by the kernel or else the scheduler."""
    mem_alloc: int | None = None
    """Memory allocated."""
    mem_used: int | None = None
    """Memory that is not available to new work."""
    mem_share: float | None = None
    """`mem_used` as a share of `mem_total`."""
    gpus: int | None = None
    """GPUs, by the scheduler or else the driver."""
    gpus_alloc: int | None = None
    """GPUs allocated."""
    gpus_used: float | None = None
    """The sum of its GPUs' utilisation, where that is known."""
    gpu_busy: float | None = None
    """The mean of its GPUs' utilisation, where that is known."""
    power_w: float | None = None
    """The power of its CPU packages and memory, in watts."""
    gpu_power_w: float | None = None
    """The power of its GPUs, in watts."""


class JobState(Record, kw_only=True):
    """A job, summed over the nodes that report it. Efficiencies are absent unless all of its nodes do."""

    id: str
    """The canonical id."""
    display_id: str | None = None
    """The id as users know it, where that differs."""
    array_id: str | None = None
    """The id of its array."""
    het_id: str | None = None
    """The id of the heterogeneous job that it is part of."""
    count: int = 1
    """The tasks that a folded array stands for."""
    name: str | None = None
    """Its name, which is the user's text."""
    user: str | None = None
    """The owner's name, or else the user id."""
    account: str | None = None
    """The account that is charged."""
    queues: list[str] = []
    """The queue that it runs in, or those that it waits in."""
    state: str
    """Its state in the scheduler. A job that only nodes know is `running`."""
    unlisted: bool = False
    """It runs outside the cluster's scheduler, as a login session does, and counts in no total of jobs."""
    reason: str | None = None
    """Why it is pending."""
    submit: Time | None = None
    """When it was submitted."""
    waiting_since: Time | None = None
    """When it became free to start, or else `submit`. Absent while a hold, dependency or begin time keeps it back."""
    start: Time | None = None
    """When it started."""
    end: Time | None = None
    """When it ended."""
    time_limit: float | None = None
    """Its wall time limit."""
    time_suspended: float | None = None
    """Time spent suspended, which does not count against that limit."""
    nodes: int | None = None
    """Nodes that it holds or asks for."""
    nodes_reporting: int = 0
    """Nodes whose current sample holds it."""
    cpus_alloc: float | None = None
    """CPUs that it holds or asks for, by the scheduler or else its cgroups."""
    cpus_used: float | None = None
    """CPU seconds a second. Once it has ended, the mean over its whole run."""
    cpu_s: float | None = None
    """CPU time. Once it has ended, the larger of accounting's and the agents'."""
    cpu_efficiency: float | None = None
    """`cpus_used` as a share of `cpus_alloc`. Once it has ended, that of its whole run."""
    mem_alloc: int | None = None
    """Memory that it holds or asks for, by the scheduler or else its cgroups."""
    mem_used: int | None = None
    """Memory that cannot be reclaimed. Once it has ended, the peak of that."""
    mem_cache: int | None = None
    """Page cache."""
    mem_swap: int | None = None
    """Memory in swap, which is not part of `mem_used`."""
    mem_efficiency: float | None = None
    """What it needs, which is `mem_used` and `mem_swap`, as a share of `mem_alloc`."""
    gpus_alloc: int | None = None
    """GPUs that it holds or asks for."""
    gpus_used: float | None = None
    """The sum of its GPUs' utilisation. Once it has ended, the mean of that."""
    gpu_efficiency: float | None = None
    """`gpus_used` as a share of `gpus_alloc`."""
    gpu_mem: int | None = None
    """GPU memory held by its processes."""
    power_w: float | None = None
    """Its share of its nodes' power, in watts."""
    energy_j: float | None = None
    """Its share of its nodes' energy, in joules."""
    oom_kills: int | None = None
    """Processes killed for lack of memory."""


class Waits(Record, kw_only=True):
    """A histogram of the time from submission to start, or to now for pending jobs."""

    counts: list[int]
    """Jobs that waited up to 1, 5 and 15 minutes, 1, 4 and 12 hours, 1, 3 and 7 days, and longer. Each is in one."""
    total_s: float
    """The sum of their waits."""


class GroupState(Record, kw_only=True):
    """The jobs of a user, an account, a queue or the whole cluster."""

    name: str
    """The user, account, queue or cluster."""
    jobs_running: int = 0
    """Jobs that are running, or setting up or cleaning up."""
    jobs_suspended: int = 0
    """Suspended jobs."""
    jobs_pending: int | None = None
    """Pending jobs. Each task of an array is one."""
    jobs_partial: int = 0
    """Running jobs that not all of their nodes report, so that used values are too low."""
    cpus_alloc: float | None = None
    """CPUs allocated to running jobs."""
    cpus_used: float | None = None
    """CPU seconds a second."""
    cpus_pending: int | None = None
    """CPUs that pending jobs ask for."""
    cpu_efficiency: float | None = None
    """CPUs used as a share of those allocated, over the jobs for which both are wholly known."""
    mem_alloc: int | None = None
    """Memory allocated to running jobs."""
    mem_used: int | None = None
    """Memory that cannot be reclaimed."""
    mem_cache: int | None = None
    """Page cache."""
    mem_swap: int | None = None
    """Memory in swap, which is not part of `mem_used`."""
    mem_efficiency: float | None = None
    """As `cpu_efficiency`, for memory in use or in swap."""
    gpus_alloc: int | None = None
    """GPUs allocated to running jobs."""
    gpus_used: float | None = None
    """The sum of their utilisation."""
    gpus_pending: int | None = None
    """GPUs that pending jobs ask for."""
    gpu_efficiency: float | None = None
    """As `cpu_efficiency`, for GPUs."""
    gpu_mem: int | None = None
    """GPU memory held."""
    power_w: float | None = None
    """The jobs' share of their nodes' power, in watts."""
    pending_reasons: dict[str, int] = {}
    """Pending jobs by the scheduler's reason."""
    pending_waits: Waits | None = None
    """How long pending jobs have waited so far."""
    running_waits: Waits | None = None
    """How long running jobs waited."""
    available: bool | None = None
    """A queue accepts and starts jobs."""
    nodes: int | None = None
    """A queue's nodes."""
    cpus: int | None = None
    """A queue's CPUs."""
    fair_share: float | None = None
    """An account's fair-share factor."""


class UnlistedUse(Record, kw_only=True):
    """What one user runs on one node outside the cluster's scheduler, as on a login node."""

    node: str
    """The node's name."""
    user: str | None = None
    """The user's name, or else the user id."""
    sessions: int
    """The user's process sessions. A pod, or a job of another scheduler, counts as one."""
    procs: int | None = None
    """Processes."""
    cpus_used: float | None = None
    """CPU seconds a second."""
    mem_used: int | None = None
    """Memory that cannot be reclaimed."""
    gpus_used: float | None = None
    """The sum of the utilisation of the GPUs on which they have processes."""


class HeldGpu(Record, kw_only=True):
    """A GPU that a job uses, or holds without using."""

    uuid: str
    """The GPU, or the partition of one."""
    touched: bool
    """The job has a process on it. Otherwise it is the job's by the scheduler's allocation alone."""
    util: float | None = None
    """The share of the GPU's time that the job used."""
    mem: int | None = None
    """GPU memory held by the job's processes."""
    device: Gpu | None = None
    """The whole device's values."""


class PartState(Record, kw_only=True):
    """One job on one node."""

    job: str
    """The job's id."""
    node: str
    """The node's name."""
    user: str | None = None
    """The job's owner."""
    cpus_alloc: float | None = None
    """CPUs that it holds here, by the scheduler or else its cgroup."""
    cpu_efficiency: float | None = None
    """CPUs used as a share of those."""
    mem_alloc: int | None = None
    """Memory that it holds here, by the scheduler or else its cgroup."""
    gpus_alloc: int | None = None
    """GPUs that it holds here."""
    gpus_used: float | None = None
    """The sum of their utilisation."""
    gpus: list[HeldGpu] = []
    """Those of its GPUs that can be identified."""
    inside: Inside | None = None
    """The latest look inside it here, if that is recent."""
    measured: JobSample | None = None
    """What the node measures. Absent if the node does not report the job."""


class NodeDetail(Record, kw_only=True):
    """All that is known of one node."""

    node: NodeState
    """Its summary."""
    sample: Sample | None = None
    """Its current sample, without the jobs."""
    scheduled: Node | None = None
    """The scheduler's record of it."""
    parts: list[PartState] = []
    """The jobs on it."""
    findings: list[Finding] = []
    """Its open and recently resolved findings."""


class JobDetail(Record, kw_only=True):
    """All that is known of one job or array, whether pending, running or finished."""

    job: JobState
    """Its summary. For an array, that of its first task."""
    scheduled: Job | None = None
    """The scheduler's record of it. For a finished job, that of its latest run."""
    parts: list[PartState] = []
    """Its parts on each node, while it runs."""
    tasks: list[JobState] = []
    """Each task, folded range of tasks or component. Of a large array, only those that tell most about it."""
    tasks_omitted: int = 0
    """The records that `tasks` leaves out. The route `jobs/ID/tasks` lists them all."""
    runs: list[Run] = []
    """Its runs in the store, oldest first, with what was measured. For an array, the last 1,000 of its `tasks`'."""
    findings: list[Finding] = []
    """Its findings."""
    node_findings: list[Finding] = []
    """Findings on its nodes while it ran."""
    review: JobReview | None = None
    """How it went, and what to ask for next time."""


class SourceHealth(Record, kw_only=True):
    """One of the poller's sources."""

    age: float | None = None
    """Time since it was last read. Absent if it never was."""
    error: str | None = None
    """Why the latest attempt failed."""
    lost_values: int = 0
    """Values that the last good read could not understand, and left out."""
    skipped_records: int = 0
    """Records that it could not understand. Each such job or node keeps its last good record."""


class SchedulerHealth(Record, kw_only=True):
    """How fresh the scheduler's side is."""

    name: str
    """The scheduler."""
    version: str | None = None
    """Its release."""
    up: bool
    """The newest snapshot is at most three polls old."""
    age: float
    """Time since that poll."""
    sources: dict[str, SourceHealth] = {}
    """The health of each source."""


class Capacity(Record, kw_only=True):
    """Sums over nodes. Each field after the three counts is the sum of that of `NodeState`."""

    nodes: int
    """How many nodes there are."""
    nodes_up: int
    """Nodes with a current sample."""
    nodes_available: int | None = None
    """Nodes that the scheduler can give new jobs."""
    cpus: int | None = None
    """CPUs."""
    cpus_alloc: float | None = None
    """CPUs allocated."""
    cpus_used: float | None = None
    """CPUs busy."""
    mem_total: int | None = None
    """Memory."""
    mem_alloc: int | None = None
    """Memory allocated."""
    mem_used: int | None = None
    """Memory in use."""
    gpus: int | None = None
    """GPUs."""
    gpus_alloc: int | None = None
    """GPUs allocated."""
    gpus_used: float | None = None
    """The sum of the GPUs' utilisation."""
    power_w: float | None = None
    """The power of CPU packages and memory, in watts."""
    gpu_power_w: float | None = None
    """The power of GPUs, in watts."""


class ClusterSummary(Record, kw_only=True):
    """The cluster at a glance, and the health of the server that says so."""

    cluster: str
    """The cluster's name."""
    now: Time
    """The time of this answer, by the broker's clock."""
    version: str
    """The server's release."""
    replica: str
    """The server that answered."""
    ready: bool
    """It has read what Kafka held when it started."""
    connected: bool
    """It can reach Kafka."""
    lag: float
    """How far it is behind the stream."""
    has_history: bool
    """It has a store, so the history routes work."""
    viewer: str | None = None
    """In privacy mode, the user to whose jobs every answer is limited. Absent for those who see all."""
    viewer_accounts: list[str] = []
    """The accounts that this user leads, and whose jobs the answers hold too."""
    awaits_samples: bool = False
    """Samples have only just begun to come, or to come again, so a node that is not `up` may be well."""
    capacity: Capacity
    """Sums over the scheduler's nodes, or with no scheduler over all that have an agent."""
    unlisted: Capacity | None = None
    """Sums over the nodes that the scheduler does not list, if there are any."""
    jobs: GroupState
    """Sums over jobs."""
    scheduler: SchedulerHealth | None = None
    """The scheduler. Absent without a poller."""
    findings: dict[str, int] = {}
    """Open findings that are not silenced, by severity."""
    findings_silenced: int = 0
    """Open findings that are silenced."""


class Page(Record, Generic[ItemT], kw_only=True):
    """The answer of a route that lists."""

    total: int
    """How many match, before `offset` and `limit`."""
    items: list[ItemT]
    """Those asked for."""


class StateMessage(Record, kw_only=True):
    """The message of the `state` topic. Its key is `KIND/NAME`, and a tombstone says that the subject is gone."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    ts: Time
    """When this was true, by the broker's clock."""
    kind: Literal["node", "user", "account", "queue", "job"]
    """What it describes."""
    name: Name
    """The subject's name, or the job's id."""
    node: NodeState | None = None
    """A node's state."""
    job: JobState | None = None
    """A job's state."""
    group: GroupState | None = None
    """The state of a user, an account or a queue."""
