"""What reads of the store return, and the API serves."""

from nodetide_schemas.record import Record
from nodetide_schemas.scheduler import Job

Columns = dict[str, list[float | None]]
"""Values by name, each list in step with `History.times`. A step with no data is None; a name with none is left out."""


class History(Record, kw_only=True):
    """A node, user or job over time, in equal steps."""

    step: float
    """Seconds between points. Each value is the mean over its step, but for peaks, limits and sizes."""
    times: list[int]
    """The start of each step."""
    values: Columns
    """The whole node, user or job. A job's values are summed over the `nodes` that reported in that step."""
    by_node: dict[str, Columns] = {}
    """A job's part on each node."""
    nodes_omitted: int = 0
    """Nodes left out of `by_node`, which keeps the least busy and those with the most memory."""
    extra: Columns = {}
    """A node's own measurements by series, for as long as its samples are kept. Under privacy, for administrators."""


class Usage(Record, kw_only=True):
    """What agents measured of a run, on one node or summed over all of them."""

    first_taken: int
    """When the first sample was taken."""
    last_taken: int
    """When the last sample was taken."""
    samples: int
    """How many samples there were."""
    cpus: float | None = None
    """CPUs that it was confined to."""
    cpu_s: float | None = None
    """CPU time."""
    cpus_used: float | None = None
    """CPUs in use, on average."""
    cpus_used_peak: float | None = None
    """The most CPUs in use over one interval."""
    mem_mean: float | None = None
    """Memory that cannot be reclaimed, on average."""
    mem_peak: int | None = None
    """The most such memory in any sample. Over several nodes, every peak is the sum of each node's own."""
    mem_anon_peak: int | None = None
    """The most anonymous memory."""
    mem_shared_peak: int | None = None
    """The most shared memory."""
    mem_cache_peak: int | None = None
    """The most page cache."""
    mem_swap_peak: int | None = None
    """The most memory in swap. `mem_mean`, `mem_peak` and `mem_anon_peak` include what was in swap."""
    mem_kernel_peak: int | None = None
    """The kernel's high-water mark, which includes page cache and what happened between samples."""
    mem_limit: int | None = None
    """The memory limit."""
    oom_kills: int | None = None
    """Processes killed for lack of memory."""
    procs_peak: int | None = None
    """The most processes in any sample."""
    io_read: int | None = None
    """Bytes read from block devices."""
    io_write: int | None = None
    """Bytes written to block devices."""
    gpus: int | None = None
    """GPUs on which it had processes. It is 0 if the node's GPUs could be read and the job touched none."""
    gpus_used: float | None = None
    """The sum of its GPUs' utilisation, on average over `gpu_samples`."""
    gpu_samples: int | None = None
    """The samples in which that was known. Absent from what 0.1.0 stored."""
    gpu_s: float | None = None
    """Busy GPU time: two GPUs at half utilisation for a minute make 60."""
    gpu_mem_peak: int | None = None
    """The most GPU memory."""
    gpus_sm_active: float | None = None
    """The sum of its GPUs' shares of busy multiprocessors, on average."""
    gpus_tensor_active: float | None = None
    """The same of their tensor cores."""
    gpus_mem_active: float | None = None
    """The same of their memory bandwidth."""
    gpu_energy_j: float | None = None
    """Its share of the energy of the GPUs on which it had processes, in joules."""
    energy_j: float | None = None
    """Its share of its nodes' energy, in joules."""


class Run(Record, kw_only=True):
    """One run of a job: what the scheduler said, and what was measured."""

    id: str
    """The job's canonical id."""
    user: str | None = None
    """Its owner."""
    name: str | None = None
    """Its name."""
    source: str
    """Where `job` is from: `accounting`, `snapshot`, or `samples` when no scheduler has reported the run."""
    job: Job | None = None
    """The scheduler's record."""
    usage: Usage | None = None
    """What was measured on all of its nodes. Absent if no sample saw it."""
    by_node: dict[str, Usage] = {}
    """What was measured on each node, by its agent's name for it."""
    node_names: dict[str, str] = {}
    """The scheduler's name for each of those nodes, where that differs."""
