"""One node at one moment: the message of the `samples` topic."""

from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.gpu_health import GpuHealth
from nodetide_schemas.inside import Inside
from nodetide_schemas.limits import MAX_EXTRA_READING, MAX_EXTRA_SERIES, MAX_GPUS_PER_NODE, MAX_JOBS_PER_NODE
from nodetide_schemas.record import Amount, Bytes, ClusterName, Count, Name, Record, Seconds, Share, Text, Time

SOURCE_OK = "ok"
CURRENT_FOR_INTERVALS = 3

_Reading = Annotated[float, Meta(ge=-MAX_EXTRA_READING, le=MAX_EXTRA_READING)]


class Pressure(Record, kw_only=True):
    """The share of recent time in which tasks waited for a resource."""

    cpu: Share | None = None
    """Some task waited for a CPU."""
    mem: Share | None = None
    """Some task waited for memory."""
    mem_full: Share | None = None
    """All tasks waited for memory."""
    io: Share | None = None
    """Some task waited for I/O."""
    io_full: Share | None = None
    """All tasks waited for I/O."""


class Traffic(Record, kw_only=True):
    """Bytes moved by one kind of device or file system."""

    read: Bytes | None = None
    """Bytes read or received, cumulative."""
    write: Bytes | None = None
    """Bytes written or sent, cumulative."""
    read_rate: Amount | None = None
    """Bytes read or received a second."""
    write_rate: Amount | None = None
    """Bytes written or sent a second."""
    errors: Count | None = None
    """Errors, cumulative."""


class JobGpu(Record, kw_only=True):
    """A job's use of one GPU."""

    uuid: Name
    """The GPU, or the partition of one."""
    util: Share | None = None
    """The share of the GPU's time that the job used."""
    mem: Bytes | None = None
    """GPU memory held by the job's processes."""


class JobSample(Record, kw_only=True):
    """One job's part on one node."""

    id: Name
    """The scheduler's id in canonical form. A process session's is `NODE:SESSION`, and another user's part of that
    session has `NODE:SESSION.UID`."""
    kind: Name | None = None
    """`batch` for a scheduler's job, `session` for a process session, or `pod`. Agents of 0.1.0 do not send it."""
    uid: Count | None = None
    """The owner's user id."""
    user: Name | None = None
    """The owner's name, once it has been looked up."""
    name: Text | None = None
    """A process session's program or a pod's name. Batch jobs are named by the scheduler."""
    since: Time
    """Marks one life of the job on this node, by the node's clock. It survives an agent restart."""
    cpus: Amount | None = None
    """CPUs that the job's cgroup confines it to."""
    cpu_s: Seconds | None = None
    """CPU time in this life."""
    cpus_used: Amount | None = None
    """CPU seconds a second over the interval."""
    mem: Bytes | None = None
    """Memory that cannot be reclaimed: anonymous, shared and huge pages."""
    mem_shared: Bytes | None = None
    """The shared part of `mem`."""
    mem_cache: Bytes | None = None
    """Page cache, which can be reclaimed."""
    mem_swap: Bytes | None = None
    """Memory that is in swap. It is not part of `mem`, and the job needs both. Absent on a node without swap."""
    mem_charged: Bytes | None = None
    """All memory charged to the job. Sent only when its parts cannot be read, and `mem` then repeats it."""
    mem_limit: Bytes | None = None
    """The cgroup's memory limit."""
    mem_kernel_peak: Bytes | None = None
    """The kernel's high-water mark, which includes page cache."""
    oom_kills: Count | None = None
    """Processes killed for lack of memory in this life."""
    procs: Count | None = None
    """Processes."""
    io: Traffic | None = None
    """Block device traffic."""
    pressure: Pressure | None = None
    """The job's own pressure."""
    gpus: Annotated[list[JobGpu], Meta(max_length=MAX_GPUS_PER_NODE)] | None = None
    """GPUs on which the job has processes."""
    power_w: Amount | None = None
    """The job's share of the node's `power_w`, in watts."""
    energy_j: Amount | None = None
    """The job's share of the node's energy, in joules, in this life of the job and of the agent."""
    gpu_power_w: Amount | None = None
    """Its share of the power of the whole GPUs on which it has processes, in watts."""
    gpus_sm_active: Amount | None = None
    """The sum of those GPUs' `sm_activity`. Like the next two, it is absent if it shares one with another job."""
    gpus_tensor_active: Amount | None = None
    """The sum of their `tensor_activity`."""
    gpus_mem_active: Amount | None = None
    """The sum of their `mem_activity`."""
    inside: Inside | None = None
    """Its steps, programs and threads: in its first samples, and then about once a minute. Never for a session."""


def is_session(job: JobSample) -> bool:
    """In the messages of 0.1.0, which have no `kind`, only a session's id has a colon."""
    return ":" in job.id if job.kind is None else job.kind == "session"


class StrayUse(Record, kw_only=True):
    """One user's processes that are in none of a compute node's listed jobs."""

    uid: Count
    """The owner's user id."""
    user: Name | None = None
    """The owner's name."""
    procs: Count
    """Processes."""
    cpus_used: Amount | None = None
    """CPU seconds a second since the previous count."""
    mem: Bytes | None = None
    """Memory in use."""
    unnamed_jobs: Count = 0
    """If not 0, these processes are no strays: they are in this many jobs whose ids cannot be read yet."""


class Gpu(Record, kw_only=True):
    """One GPU, or a partition of one: a MIG device or an AMD compute partition."""

    uuid: Name
    """The device's identity."""
    parent: Name | None = None
    """The UUID of a partition's GPU."""
    minor: Count | None = None
    """The device file's number. It need not be the GPU's index in nvidia-smi or in the scheduler."""
    pci: Name | None = None
    """Its PCI address, as in `0000:3b:00.0`."""
    model: Text | None = None
    """The product name."""
    util: Share | None = None
    """The share of time in which it ran work. Absent when unknown, as under MIG before Hopper."""
    mem_used: Bytes | None = None
    """Memory in use."""
    mem_total: Bytes | None = None
    """Memory fitted."""
    power_w: Amount | None = None
    """Power draw in watts."""
    power_limit_w: Amount | None = None
    """The enforced power limit in watts."""
    temperature_c: Amount | None = None
    """Temperature in degrees Celsius."""
    throttled: list[Name] | None = None
    """Why its clocks are held down: `power_cap`, `thermal` or `hardware`. Empty when they are not."""
    errors: Count | None = None
    """Uncorrected errors since the driver loaded."""
    energy_j: Amount | None = None
    """Energy since the driver loaded, in joules."""
    sm_activity: Share | None = None
    """The share of its multiprocessors that were busy. Like the next three, it needs Hopper or newer."""
    tensor_activity: Share | None = None
    """The share of time in which its tensor cores worked."""
    mem_activity: Share | None = None
    """The share of its memory bandwidth in use."""
    nvlink_rate: Amount | None = None
    """Bytes a second over NVLink, in both directions."""
    health: GpuHealth | None = None
    """Its errors, and the driver's verdict."""


class Uname(Record, kw_only=True):
    """The operating system, as `uname` gives it."""

    sysname: Text
    """`uname -s`."""
    release: Text
    """`uname -r`."""
    machine: Text
    """`uname -m`."""
    nodename: Text | None = None
    """`uname -n`. It tells two machines apart that report under one name."""


class Delivery(Record, kw_only=True):
    """The state of the agent's spool when the message was sent."""

    backlog: Count = 0
    """Other samples that the broker had not yet acknowledged."""
    dropped: Count = 0
    """Samples lost to the spool's cap or to damage, cumulative."""
    in_memory: bool = False
    """The spool cannot use its disk, so a crash would lose the backlog."""


class Sample(Record, kw_only=True):
    """One node at one moment. It stands alone, and is identified by (cluster, node, epoch, seq)."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    node: Name
    """The node's host name."""
    ts: Time
    """When the sample was taken, by the node's clock."""
    epoch: Name
    """One life of the agent."""
    seq: Count
    """The sample's number in its epoch, from 0."""
    interval: Annotated[float, Meta(gt=0, le=86_400)]
    """The time between this agent's samples."""
    age: Seconds = 0.0
    """How long the sample waited before this send. The broker's append time less this is when it was taken."""
    prior_boot: bool = False
    """The sample is from before a reboot, so its age is unknown and it is never current."""
    delivery: Delivery | None = None
    """The spool's state at this send."""
    agent_version: Name | None = None
    """The agent's release."""
    sources: Annotated[dict[Name, Text], Meta(max_length=64)] | None = None
    """Each source's health: `ok`, or why it failed. Sources that the node does not have are left out."""
    uname: Uname | None = None
    """The operating system."""
    uptime: Seconds | None = None
    """Time since boot."""
    sockets: Count | None = None
    """CPU sockets."""
    cpus: Count | None = None
    """Logical CPUs online."""
    cpu_s: Seconds | None = None
    """Busy CPU time since boot."""
    cpu_busy: Share | None = None
    """The share of all CPUs' time that was busy over the interval."""
    cpu_user: Share | None = None
    """The share spent in user code."""
    cpu_system: Share | None = None
    """The share spent in the kernel."""
    cpu_iowait: Share | None = None
    """The share spent idle, waiting for I/O."""
    cpu_steal: Share | None = None
    """The share taken by a hypervisor."""
    load: tuple[Amount, Amount, Amount] | None = None
    """Load averages over 1, 5 and 15 minutes."""
    mem_total: Bytes | None = None
    """Memory fitted."""
    mem_available: Bytes | None = None
    """Memory that new work could have without swapping."""
    mem_free: Bytes | None = None
    """Memory that holds nothing."""
    mem_cache: Bytes | None = None
    """Page cache."""
    swap_total: Bytes | None = None
    """Swap space."""
    swap_used: Bytes | None = None
    """Swap space in use."""
    swap: Traffic | None = None
    """Bytes swapped in and out."""
    oom_kills: Count | None = None
    """Processes killed for lack of memory since boot."""
    pressure: Pressure | None = None
    """The node's pressure."""
    net: Traffic | None = None
    """Network traffic."""
    disk: Traffic | None = None
    """Local disk traffic."""
    infiniband: Traffic | None = None
    """InfiniBand traffic."""
    lustre: Traffic | None = None
    """Lustre client traffic."""
    nfs: Traffic | None = None
    """NFS client traffic."""
    energy_j: Amount | None = None
    """Energy of the CPU packages and memory in this epoch, in joules."""
    power_w: Amount | None = None
    """Their mean power over the interval, in watts."""
    gpus: Annotated[list[Gpu], Meta(max_length=MAX_GPUS_PER_NODE)] | None = None
    """The node's GPUs in the order of the PCI bus, each followed by its partitions."""
    gpus_unread: bool = False
    """`gpus` is absent, but the node may have some: `node.skip` turns a GPU source off, or they are of another make."""
    jobs: Annotated[list[JobSample], Meta(max_length=MAX_JOBS_PER_NODE)] | None = None
    """Every job on the node. Empty when there is none, and absent when they could not be read."""
    jobs_omitted: Count = 0
    """Jobs left out of `jobs` to keep the message within its limits."""
    strays: Annotated[list[StrayUse], Meta(max_length=1024)] | None = None
    """Users' processes outside `jobs`. Strays are counted once a minute. Absent where sessions are the jobs."""
    extra: Annotated[dict[Name, _Reading], Meta(max_length=MAX_EXTRA_SERIES)] | None = None
    """The site's own measurements, each under its series as Prometheus writes it: `name` or `name{label="value"}`."""
