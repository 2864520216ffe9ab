"""How a job went and what to ask for next time: the `review` in the API's answer about a job."""

from typing import Literal

from nodetide_schemas.inside import ProgramSeen
from nodetide_schemas.record import Record
from nodetide_schemas.scheduler import JobStep


class NodeUse(Record, kw_only=True):
    """What a run held and used on one node, from its start to its end or to now."""

    node: str
    """The node's name."""
    silent: bool = False
    """The job runs, and this node does not report it now. Its figures, if it has any, are from when it did."""
    cpus_alloc: float | None = None
    """CPUs held."""
    cpus_used: float | None = None
    """CPUs in use, on average."""
    cpus_used_peak: float | None = None
    """The most CPUs in use over one interval."""
    cpu_efficiency: float | None = None
    """`cpus_used` as a share of `cpus_alloc`."""
    mem_alloc: int | None = None
    """Memory held."""
    mem_peak: int | None = None
    """The most memory that could not be reclaimed, by the best evidence. After a kill for memory, the limit."""
    mem_anon: int | None = None
    """The most anonymous memory."""
    mem_shared: int | None = None
    """The most shared memory."""
    mem_cache: int | None = None
    """The most page cache."""
    mem_kernel_peak: int | None = None
    """The kernel's high-water mark, which includes page cache."""
    mem_efficiency: float | None = None
    """`mem_peak` as a share of `mem_alloc`."""
    gpus_alloc: int | None = None
    """GPUs held."""
    gpus_touched: int | None = None
    """GPUs on which it had processes."""
    gpus_used: float | None = None
    """The sum of its GPUs' utilisation, on average."""
    gpu_efficiency: float | None = None
    """`gpus_used` as a share of `gpus_alloc`."""
    gpus_sm_active: float | None = None
    """The sum of its GPUs' shares of busy multiprocessors, on average."""
    gpus_tensor_active: float | None = None
    """The same of their tensor cores."""
    gpus_mem_active: float | None = None
    """The same of their memory bandwidth."""
    gpu_energy_j: float | None = None
    """Its share of its GPUs' energy, in joules."""
    oom_kills: int | None = None
    """Processes killed for lack of memory."""
    procs_peak: int | None = None
    """The most processes in any sample."""


class Efficiency(Record, kw_only=True):
    """How much of one resource was used."""

    resource: Literal["cpu", "memory", "gpu", "time"]
    """The resource."""
    share: float | None = None
    """Used, as a share of held. Absent if either is unknown."""
    text: str
    """The figures behind it, in words."""


class Diagnosis(Record, kw_only=True):
    """One reason why a job is, or was, slow."""

    cause: str
    """`pinned`, `oversubscribed`, `blocked`, `sleeping`, `serial`, `swapping`, `throttled` or
    `remote_memory`."""
    summary: str
    """What happens, and what to change, in plain words."""
    evidence: dict[str, float]
    """The numbers behind it. `seconds` is for how long it was seen, and `share` that of the time that was watched."""
    nodes: list[str] = []
    """The first nodes on which it was seen."""


class JobReview(Record, kw_only=True):
    """A job's latest run, or all the tasks of an array."""

    outcome: str
    """Why it waits, how long it has run, or how it ended, in plain words."""
    failed: bool = False
    """It, or a step of it, ended badly. For an array, some task did."""
    diagnosis: list[Diagnosis] | None = None
    """Why it is or was slow, the longest cause first. It is empty for a healthy job, and absent before it starts."""
    diagnosis_note: str | None = None
    """What the signals do not tell, where it uses little of its CPUs and no cause was found in the job."""
    steps: list[JobStep] = []
    """Its steps, in the order of their starts: by accounting, or else as agents saw them. Empty for an array."""
    programs: list[ProgramSeen] = []
    """The programs that used most."""
    earlier_runs: list[str] = []
    """How each of the job's earlier runs ended, oldest first. They are billed too."""
    task_states: dict[str, int] = {}
    """For an array or a heterogeneous job, its tasks or components by state."""
    efficiency: list[Efficiency] = []
    """Its use of each resource."""
    nodes: list[NodeUse] = []
    """Its use of each node that measured it, or should be measuring it. Empty for an array."""
    advice: list[str] = []
    """What to change next time and why, or why nothing can be said."""
    options: list[str] = []
    """Those changes as arguments for the scheduler's submit command."""
    command_line: str | None = None
    """That command with those arguments, quoted for a shell."""
    caveat: str | None = None
    """What to check before using them."""
