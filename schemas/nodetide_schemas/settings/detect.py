from typing import Annotated

from msgspec import Meta, field

from nodetide_schemas.findings import Severity
from nodetide_schemas.record import Amount, Bytes, Share
from nodetide_schemas.settings.section import Section

Window = Annotated[float, Meta(ge=0, le=86_400)]
_GIB = 2**30


class RuleSettings(Section, frozen=True):
    """What every rule has."""

    enabled: bool = True
    """Whether the rule runs."""
    severity: Severity = "warning"
    """The severity of its findings."""
    window: Window = 300.0
    """Seconds from the start of a fault to its finding."""


class JobIdle(RuleSettings, frozen=True):
    """A job that does nothing. `job_stalled` shares its thresholds."""

    window: Window = 900.0
    cpus_used: Amount = 0.1
    """It is idle below this many busy CPUs a node, unless it uses a GPU or moves data."""
    io_rate: Amount = 1e6
    """Bytes a second of disk or file system traffic that count as work."""


class JobStalled(RuleSettings, frozen=True):
    """A job that worked, and then went idle."""

    window: Window = 900.0
    worked: Amount = 120.0
    """CPU seconds for each of its CPUs that make a busy start."""


class JobNodeLagging(RuleSettings, frozen=True):
    """A job in which some nodes do far less than others."""

    window: Window = 900.0
    busy: Share = 0.4
    """The CPU efficiency that its busiest node must reach. One thread on each hyperthreaded core gives 0.5."""
    ratio: Share = 0.6
    """A node lags below this share of the busiest node's efficiency."""


class JobSerial(RuleSettings, frozen=True):
    """Serial code on many cores. Jobs with GPUs are left out."""

    window: Window = 900.0
    min_cpus: Amount = 4.0
    """Smaller jobs are left out."""
    cpus_used: Amount = 1.25
    """It is serial while it keeps no more CPUs than this busy."""
    efficiency: Share = 0.6
    """Its CPU efficiency must also be under this."""


class JobOversubscribed(RuleSettings, frozen=True):
    """A job that runs more threads than it has CPUs."""

    window: Window = 900.0
    load_ratio: Amount = 1.2
    """Its load, or its use of CPUs, is over this many times what it holds."""
    pressure: Share = 0.3
    """On a shared node, the share of time in which its threads must wait for a CPU."""


class JobMemoryNearLimit(RuleSettings, frozen=True):
    """A job close to its memory limit on some node. Page cache is not counted."""

    share: Share = 0.9
    """The share of the limit."""


class JobMemoryGrowing(RuleSettings, frozen=True):
    """A job whose memory grows steadily, and will reach its limit before its time is up."""

    severity: Severity = "critical"
    window: Window = 1200.0
    horizon: Amount = 14_400.0
    """Growth is reported once the limit is at most this many seconds away."""
    warm_up: Amount = 2400.0
    """Seconds for which a job may climb from its very start, as while it loads data, unless it nears the limit."""


class JobOomKilled(RuleSettings, frozen=True):
    """A job in which the kernel killed a process for lack of memory."""

    severity: Severity = "critical"
    window: Window = 0.0


class JobMemoryOverRequested(RuleSettings, frozen=True):
    """A job that asked for far more memory than it has used."""

    severity: Severity = "info"
    window: Window = 1800.0
    share: Share = 0.35
    """Its peak is under this share of what it holds."""
    min_unused: Bytes = 4 * _GIB
    """Less unused memory than this is not worth a finding."""


class JobGpuIdle(RuleSettings, frozen=True):
    """A job that holds a GPU without using it."""

    window: Window = 900.0
    util: Share = 0.05
    """A GPU is idle below this utilisation."""


class JobGpuHung(RuleSettings, frozen=True):
    """A GPU at full utilisation and low, flat power, as when a collective hangs."""

    window: Window = 600.0
    util: Share = 0.95
    """Utilisation is at least this."""
    power: Share = 0.4
    """Power is under this share of the GPU's limit."""
    power_swing: Share = 0.01
    """Power moves by no more than this share of the limit."""


class NodeSilent(RuleSettings, frozen=True):
    """A node that sends no samples while the scheduler thinks it is up."""

    severity: Severity = "critical"
    window: Window = 120.0


class NodeMemoryExhausted(RuleSettings, frozen=True):
    """A node that is out of memory, or thrashing."""

    severity: Severity = "critical"
    window: Window = 120.0
    available: Share = 0.05
    """It is exhausted when less than this share of memory is available."""
    pressure: Share = 0.1
    """It is thrashing when all tasks wait for memory for this share of the time."""
    swap_rate: Amount = 10e6
    """Or when it swaps this many bytes a second both in and out."""


class NodeStrayProcesses(RuleSettings, frozen=True):
    """A user's processes outside any job on a compute node."""

    window: Window = 600.0
    cpus_used: Amount = 0.5
    """They count when they keep this many CPUs busy."""
    mem: Bytes = 4 * _GIB
    """Or when they hold this much memory."""
    allowed_users: tuple[str, ...] = ()
    """Users, by name or id, who may run outside jobs."""


class NodeLeftoverJob(RuleSettings, frozen=True):
    """A job that still has processes after the scheduler ended it."""


class NodeClockWrong(RuleSettings, frozen=True):
    """A node whose clock differs from the broker's."""

    skew: Amount = 10.0
    """The difference in seconds."""


class NodeGpuMissing(RuleSettings, frozen=True):
    """A node with fewer GPUs than the scheduler expects, or than it had."""

    severity: Severity = "critical"
    window: Window = 120.0


class NodeGpuThrottled(RuleSettings, frozen=True):
    """A GPU whose clocks are held down."""

    reasons: tuple[str, ...] = ("thermal", "hardware")
    """The reasons that count. A busy, healthy GPU often reports `power_cap`."""


class NodeGpuErrors(RuleSettings, frozen=True):
    """A GPU with new uncorrected errors."""

    severity: Severity = "critical"
    window: Window = 0.0


class NodeNovelty(RuleSettings, frozen=True):
    """A node whose CPU, memory or I/O wait does something that it has not done lately."""

    severity: Severity = "info"
    window: Window = 0.0


class Exemption(Section, frozen=True):
    """Leaves alone the jobs and nodes that match every list given. `*` and `?` are wildcards."""

    rules: tuple[str, ...] = ()
    """The rules to lift. The default is all."""
    queues: tuple[str, ...] = ()
    """Queues or partitions. A node matches if all of its queues do."""
    users: tuple[str, ...] = ()
    """Jobs' owners."""
    accounts: tuple[str, ...] = ()
    """Jobs' accounts."""
    qos: tuple[str, ...] = ()
    """Jobs' qualities of service."""
    nodes: tuple[str, ...] = ()
    """Node names. A job matches if all of its nodes do."""


class DetectSettings(Section, frozen=True):
    """Findings and where they are sent."""

    alertmanagers: tuple[str, ...] = ()
    """The URL of each Alertmanager, such as `http://localhost:9093`. It may hold a user name and password."""
    webhook: str | None = None
    """A URL to which each finding is posted as JSON when it opens and when it resolves."""
    webhook_file: str | None = None
    """A file that holds that URL, for when it is a secret."""
    ca_file: str | None = None
    """The authority that signed the receivers' certificates, if the system does not trust it."""
    notify_severity: Severity = "warning"
    """The least severity that is sent to Alertmanager and the webhook."""
    interval: Annotated[float, Meta(ge=1, le=3600)] = 10.0
    """Seconds of event time between evaluations of the rules."""
    resolve_after: Window = 120.0
    """Seconds for which a fault must be gone before its finding resolves."""
    group_nodes: Annotated[int, Meta(ge=2)] = 3
    """This many nodes that go silent, run out of memory or lose the time together give one finding."""
    exempt: list[Exemption] = []
    job_idle: JobIdle = field(default_factory=JobIdle)
    job_stalled: JobStalled = field(default_factory=JobStalled)
    job_node_lagging: JobNodeLagging = field(default_factory=JobNodeLagging)
    job_serial: JobSerial = field(default_factory=JobSerial)
    job_oversubscribed: JobOversubscribed = field(default_factory=JobOversubscribed)
    job_memory_near_limit: JobMemoryNearLimit = field(default_factory=JobMemoryNearLimit)
    job_memory_growing: JobMemoryGrowing = field(default_factory=JobMemoryGrowing)
    job_oom_killed: JobOomKilled = field(default_factory=JobOomKilled)
    job_memory_over_requested: JobMemoryOverRequested = field(default_factory=JobMemoryOverRequested)
    job_gpu_idle: JobGpuIdle = field(default_factory=JobGpuIdle)
    job_gpu_hung: JobGpuHung = field(default_factory=JobGpuHung)
    node_silent: NodeSilent = field(default_factory=NodeSilent)
    node_memory_exhausted: NodeMemoryExhausted = field(default_factory=NodeMemoryExhausted)
    node_stray_processes: NodeStrayProcesses = field(default_factory=NodeStrayProcesses)
    node_leftover_job: NodeLeftoverJob = field(default_factory=NodeLeftoverJob)
    node_clock_wrong: NodeClockWrong = field(default_factory=NodeClockWrong)
    node_gpu_missing: NodeGpuMissing = field(default_factory=NodeGpuMissing)
    node_gpu_throttled: NodeGpuThrottled = field(default_factory=NodeGpuThrottled)
    node_gpu_errors: NodeGpuErrors = field(default_factory=NodeGpuErrors)
    node_novelty: NodeNovelty = field(default_factory=NodeNovelty)
