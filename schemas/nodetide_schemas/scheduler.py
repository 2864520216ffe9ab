"""What a scheduler says, in one model for all of them: the messages of the `scheduler` topic."""

from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.limits import MAX_STEPS_OF_A_RUN
from nodetide_schemas.record import Amount, Bytes, ClusterName, Count, Name, Record, Seconds, Text, Time

ACTIVE_STATES = frozenset({"running", "suspended", "configuring", "completing"})
"""The states in which a job holds its allocation."""

END_STATES = (
    "completed", "cancelled", "failed", "timeout", "out_of_memory", "node_fail", "boot_fail", "preempted", "deadline",
    "requeued", "resized", "unknown",
)  # fmt: skip

SLURM_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
SLURM_MEMORY_OPTIONS = frozenset({"mem", "mem-per-cpu", "mem-per-gpu"})
"""The keys of `Job.submit_options` by which a Slurm job asks for GPUs, and for memory."""


class Node(Record, kw_only=True, tag_field="kind", tag="node"):
    """A node as the scheduler sees it."""

    name: Name
    """The scheduler's name for it."""
    hostname: Name | None = None
    """Its host name, where that differs from `name`."""
    address: Name | None = None
    """Its network address, where that differs from `name`."""
    available: bool
    """It can take new jobs when it has room."""
    state: Name | None = None
    """`idle`, `mixed`, `allocated`, `down`, `error`, `future` or `unknown`."""
    flags: list[Name] = []
    """Conditions beside the state, such as `drain`, `not_responding`, `powered_down` and `maintenance`."""
    native_state: Text | None = None
    """The state in the scheduler's own words, such as `idle~`."""
    reason: Text | None = None
    """Why it is drained or down."""
    queues: list[Name] = []
    """The queues or partitions that it belongs to."""
    cpus: Count | None = None
    """CPUs configured."""
    cpus_alloc: Count | None = None
    """CPUs allocated."""
    logical_cpus: Count | None = None
    """CPUs that its operating system sees, where that differs from `cpus`."""
    sockets: Count | None = None
    """CPU sockets."""
    mem: Bytes | None = None
    """Memory configured."""
    mem_alloc: Bytes | None = None
    """Memory allocated."""
    mem_free: Bytes | None = None
    """Free memory as the scheduler last saw it."""
    swap: Bytes | None = None
    """Swap space."""
    load: Amount | None = None
    """The load average as the scheduler last saw it."""
    gpus: Count | None = None
    """GPUs configured."""
    gpus_alloc: Count | None = None
    """GPUs allocated, whole or in shards."""
    features: list[Text] = []
    """Its features or properties."""
    os: Text | None = None
    """Its operating system."""
    arch: Text | None = None
    """Its processor architecture."""


class Queue(Record, kw_only=True, tag_field="kind", tag="queue"):
    """A queue, which Slurm calls a partition. Its nodes are those that name it. No limit is an absent limit."""

    name: Name
    """Its name."""
    available: bool
    """It accepts and starts jobs."""
    default: bool = False
    """Jobs that name no queue go here."""
    cpus: Count | None = None
    """CPUs or slots in it."""
    time_limit: Seconds | None = None
    """The longest wall time that a job may ask for."""
    default_time_limit: Seconds | None = None
    """The wall time that a job gets when it asks for none."""
    cpu_time_limit: Seconds | None = None
    """The most CPU time that a job may use."""
    min_time_limit: Seconds | None = None
    """The shortest wall time that a job may ask for."""
    min_cpu_time_limit: Seconds | None = None
    """The least CPU time that a job may ask for."""
    default_cpu_time_limit: Seconds | None = None
    """The CPU time that a job gets when it asks for none."""
    preemption: bool | None = None
    """Its jobs may be preempted."""
    allowed_users: list[Name] | None = None
    """The users who may submit to it, if not all may."""
    max_running: Count | None = None
    """The most jobs that may run at once."""
    max_queued: Count | None = None
    """The most jobs that it may hold."""
    max_user_running: Count | None = None
    """The most jobs that one user may run at once."""


class Allocation(Record, kw_only=True):
    """What a job holds on one node."""

    node: Name
    """The scheduler's name for the node."""
    cpus: Count | None = None
    """CPUs."""
    mem: Bytes | None = None
    """Memory."""
    gpus: Count | None = None
    """GPUs."""
    gpu_minors: list[Count] | None = None
    """Which GPUs, by Slurm's index on the node. A site's set-up decides whether that is the device file's number."""
    gpu_ids: list[Name] | None = None
    """Which GPUs, where the scheduler names them by the driver's index or by the start of a UUID."""


class JobStep(Record, kw_only=True):
    """One step of a Slurm job, over all of its nodes."""

    name: Name
    """The scheduler's name for it, such as `batch` or `0`."""
    title: Text | None = None
    """What its user called it, or else its program's name."""
    state: Name | None = None
    """How it ended, in the words of a job's `state`. Absent if only agents saw it."""
    start: Time | None = None
    """When it started."""
    end: Time | None = None
    """When it ended. If only agents saw it, this is when they last did."""
    exit_code: int | None = None
    """Its exit status."""
    signal: Count | None = None
    """The signal that ended it."""
    tasks: Count | None = None
    """Tasks."""
    cpu_s: Seconds | None = None
    """CPU time."""
    mem_peak: Bytes | None = None
    """The sum of its tasks' or nodes' peaks of memory."""


class Job(Record, kw_only=True, tag_field="kind", tag="job"):
    """A pending, running or finished job. One run of it is (cluster, id, submit, start)."""

    id: Name
    """The canonical id, as agents report it. For Slurm it is the raw number."""
    display_id: Text | None = None
    """The id as users know it, such as `21_3`, where that differs."""
    array_id: Name | None = None
    """The id of its array."""
    array_task: Count | None = None
    """Its index in the array."""
    count: Count = 1
    """The tasks that a folded array stands for. Resources are those of one task."""
    array_ranges: list[tuple[Count, Count, Annotated[int, Meta(ge=1, le=2**63 - 1)]]] | None = None
    """Which tasks those are, as ranges of first index, last index and step. Absent if the scheduler does not say."""
    het_id: Name | None = None
    """The id of the heterogeneous job that it is part of."""
    name: Text | None = None
    """Its name, which is the user's text."""
    user: Name | None = None
    """The owner's name."""
    uid: Count | None = None
    """The owner's user id."""
    gid: Count | None = None
    """The owner's group id."""
    account: Name | None = None
    """The account or project that is charged."""
    qos: Name | None = None
    """Its quality of service."""
    queues: list[Name] = []
    """The queue that it runs in, or those that it waits in."""
    state: Name
    """`pending`, `configuring`, `running`, `suspended`, `completing`, `completed`, `cancelled`, `failed`, `timeout`,
    `out_of_memory`, `node_fail`, `boot_fail`, `preempted`, `deadline`, `requeued`, `resized` or `unknown`."""
    held: bool = False
    """It is pending because someone put it on hold."""
    reason: Text | None = None
    """Why it is pending, in the scheduler's own words."""
    depends_on: list[Name] | None = None
    """While it is pending, the jobs that it still waits for. At most 100 are named."""
    not_before: Time | None = None
    """While it is pending, the time before which it may not start."""
    priority: float | None = None
    """Its priority. Higher goes first."""
    submit: Time | None = None
    """When it was submitted, or requeued."""
    eligible: Time | None = None
    """When it became free to start."""
    start: Time | None = None
    """When it started. Absent if it has not."""
    end: Time | None = None
    """When it ended. Absent if it has not."""
    time_limit: Seconds | None = None
    """Its wall time limit."""
    cpu_time_limit: Seconds | None = None
    """Its CPU time limit."""
    time_used: Seconds | None = None
    """Wall time that it ran for, without suspensions."""
    time_suspended: Seconds | None = None
    """Time spent suspended. While it runs, that is up to the poll."""
    time_waited: Seconds | None = None
    """Time from submission to start."""
    restarts: Count | None = None
    """How often it has been requeued."""
    cpus: Count | None = None
    """CPUs allocated, or asked for if it has not started."""
    mem: Bytes | None = None
    """Memory on all nodes, likewise."""
    gpus: Count | None = None
    """GPUs on all nodes, likewise. Absent where Slurm's accounting, which may not track them, lists none."""
    nodes: Count | None = None
    """Nodes, likewise."""
    tasks: Count | None = None
    """Tasks."""
    cpus_req: Count | None = None
    """CPUs asked for."""
    mem_req: Bytes | None = None
    """Memory asked for, on all nodes."""
    gpus_req: Count | None = None
    """GPUs asked for."""
    nodes_req: Count | None = None
    """Nodes asked for."""
    submit_options: dict[Name, Text] | None = None
    """Once it has started, the options by which it asked for resources, as far as the scheduler shows them.
    Examples are Slurm's `mem-per-cpu` and `gpus-per-task`, PBS's `select` and Grid Engine's `pe`."""
    gpu_models: dict[Name, Count] | None = None
    """How many of `gpus` are of each model."""
    tres: dict[Name, Amount] | None = None
    """Every resource allocated, by the scheduler's name, such as `billing` and `gres/gpu:a100`."""
    node_list: str | None = None
    """Its nodes in the scheduler's short form, such as `cn[1-4]`."""
    allocations: list[Allocation] = []
    """What it holds, or held, on each node."""
    cpu_s: Seconds | None = None
    """CPU time by the scheduler's accounting."""
    mem_peak: Bytes | None = None
    """Peak memory of all its tasks by the scheduler's accounting."""
    mem_peak_task: Bytes | None = None
    """Peak memory of its largest task, such as Slurm's MaxRSS."""
    exit_code: int | None = None
    """Its exit status."""
    signal: Count | None = None
    """The signal that ended it."""
    step_tasks: Count | None = None
    """The most tasks that one of its steps had, by accounting."""
    steps: Annotated[list[JobStep], Meta(max_length=MAX_STEPS_OF_A_RUN)] = []
    """A finished run's steps by accounting, if it ran any with `srun`. Of too many, the failed and longest are kept."""
    steps_omitted: Count = 0
    """Steps left out for their number."""
    failed_step: Name | None = None
    """The first step that ran out of memory, or else the first that failed."""
    failed_step_state: Name | None = None
    """How that step ended, such as `failed` or `out_of_memory`. Slurm's controller gives this, but no step's name."""
    failed_step_exit_code: int | None = None
    """That step's exit status, unless it is the batch script, whose status is the job's."""
    failed_step_signal: Count | None = None
    """The signal that ended that step."""
    failed_node: Name | None = None
    """The node whose failure ended it."""
    cancelled_by: Name | None = None
    """Who cancelled it."""
    admin_comment: Text | None = None
    """The administrators' comment."""
    work_dir: Text | None = None
    """Once it has started, its working folder. The API gives this to its owner and administrators alone."""
    output_file: Text | None = None
    """The file that takes its standard output, likewise."""
    mail_user: Text | None = None
    """Where its owner asked the scheduler to send mail about it, likewise."""


class FairShare(Record, kw_only=True, tag_field="kind", tag="share"):
    """An account's standing with the scheduler."""

    account: Name
    """The account."""
    depth: Count | None = None
    """Its level in the tree of accounts: 0 for the root."""
    factor: Amount | None = None
    """Its fair-share factor."""


class Statistics(Record, kw_only=True, tag_field="kind", tag="statistics"):
    """A scheduler's figures about itself, as a saved file holds them."""

    values: dict[Name, float]
    """The figures, named as in a snapshot's `statistics`."""


class SourceStatus(Record, kw_only=True):
    """The health of one of the poller's sources."""

    read_at: Time | None = None
    """When it was last read, by the poller's clock. Absent if it never was, and its values are then unknown."""
    error: Text | None = None
    """Why the latest attempt failed. The snapshot then holds the last good values."""
    lost_values: Count = 0
    """Values that the last good read could not understand. They are absent from their records."""
    skipped_records: Count = 0
    """Records that it could not understand. The snapshot holds the last good record of each such job or node."""
    unreadable: Text | None = None
    """An example of each kind of value or record that was not understood."""

    @property
    def loss(self) -> str | None:
        """Say what the last good read left out, if it left out anything."""
        if not (self.lost_values or self.skipped_records):
            return None
        return f"unreadable values: {self.lost_values:,}, skipped records: {self.skipped_records:,} ({self.unreadable})"


class Snapshot(Record, kw_only=True):
    """All that the scheduler said in one poll, or a slice of it."""

    scheduler: Name
    """`slurm`, `pbs`, `gridengine`, `lsf`, `htcondor` or `fork`."""
    scheduler_version: Text | None = None
    """The scheduler's release."""
    ts: Time
    """When the poll began, by the poller's clock."""
    interval: Annotated[float, Meta(gt=0, le=86_400)]
    """The time between polls."""
    sources: dict[Name, SourceStatus] = {}
    """The health of `nodes`, `queues`, `jobs`, `statistics`, `shares` and `accounting`, where they exist."""
    nodes: list[Node] = []
    """Its nodes."""
    queues: list[Queue] = []
    """Its queues."""
    jobs: list[Job] = []
    """The jobs that it holds, which may include some that just ended."""
    shares: list[FairShare] = []
    """Its accounts' fair shares."""
    statistics: dict[Name, float] = {}
    """The scheduler's figures about itself, such as Slurm's `sdiag`."""


class SnapshotPart(Record, kw_only=True):
    """One message of a snapshot. Joining the lists of all its parts gives the whole."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    poller: Name
    """One life of one poller."""
    snapshot: Count
    """The snapshot's number in that life."""
    part: Count
    """This part's number, from 0."""
    parts: Annotated[int, Meta(ge=1, le=100_000)]
    """How many parts the snapshot has."""
    age: Seconds = 0.0
    """Time from the start of the poll to this send."""
    content: Snapshot
    """This part's slice."""


class FinishedRun(Record, kw_only=True):
    """The message of the `jobs` topic. A later record of the same run corrects an earlier one."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    scheduler: Name
    """The scheduler that ran it."""
    ts: Time
    """When this record was read from accounting."""
    job: Job
    """The run."""


def run_key(job: Job) -> str:
    """Name one run of a job within its cluster. A time that is absent is written as 0."""
    return f"{job.id}/{job.submit or 0}/{job.start or 0}"
