"""What goes on inside a job on one node: its steps, programs and threads."""

from typing import Annotated

from msgspec import Meta

from nodetide_schemas.limits import MAX_PROGRAMS_IN_A_LOOK, MAX_STEPS_IN_A_LOOK
from nodetide_schemas.record import Amount, Bytes, Count, Name, Record, Seconds, Share, Time


class StepUse(Record, kw_only=True):
    """One step of a Slurm job on one node."""

    name: Name
    """The scheduler's name for it, such as `batch` or `0`."""
    age: Count | None = None
    """Whole seconds since it began here."""
    cpu_s: Seconds | None = None
    """Its CPU time."""
    cpus_used: Amount | None = None
    """CPU seconds a second."""
    mem: Bytes | None = None
    """Memory that cannot be reclaimed."""


class ProgramUse(Record, kw_only=True):
    """A job's processes of one name."""

    name: Name
    """The kernel's name for the process, of at most 15 bytes. It is the user's text."""
    procs: Count = 1
    """Processes."""
    cpus_used: Amount | None = None
    """CPU seconds a second. Processes that came and went between two looks are not counted."""
    mem: Bytes | None = None
    """Resident memory. Pages that its processes share count once for each."""


class Threads(Record, kw_only=True):
    """A job's threads. `running`, `sleeping` and `blocked` are of one moment, and the rest of the look's `seconds`."""

    count: Count
    """All of them."""
    read: Count | None = None
    """How many were read, if the agent's budget did not allow for all. The other figures are then estimates."""
    running: Count = 0
    """On a CPU, or waiting for one."""
    sleeping: Count = 0
    """Waiting for something other than a device, such as a lock, a timer or a socket."""
    stopped: Count = 0
    """Stopped by a signal or a debugger, as when the job is suspended."""
    blocked: Count = 0
    """In an uninterruptible wait in the kernel, mostly for a disk or a file system."""
    stuck: Count = 0
    """Those of `blocked` that have not run at all."""
    busy: Count = 0
    """Those that ran or waited for a CPU for at least half of the time."""
    busy_cpus: Count | None = None
    """How many CPUs the busy threads may run on, between them."""
    waiting: Amount | None = None
    """How many threads were waiting for a CPU, on average."""
    program: Name | None = None
    """The program that has most of the stuck threads, or else of the busy ones, or else of the blocked ones."""
    wait_channel: Name | None = None
    """The kernel function in which most blocked threads wait. It needs CAP_SYS_PTRACE."""


class Inside(Record, kw_only=True):
    """One look inside a job on one node. Its rates are over the time since the look before."""

    seconds: Seconds | None = None
    """That time. It is absent from the first look, as the rates are."""
    cpus: Amount | None = None
    """The CPUs that the job's cgroup allows it, or else all of the node's. Sent only while it has busy threads."""
    cpus_used: Amount | None = None
    """CPU seconds a second of the whole job."""
    steps: Annotated[list[StepUse], Meta(max_length=MAX_STEPS_IN_A_LOOK)] = []
    """The steps that run now, the busiest first. An `extern` step that does nothing is left out."""
    steps_omitted: Count = 0
    """Steps left out for their number."""
    programs: Annotated[list[ProgramUse], Meta(max_length=MAX_PROGRAMS_IN_A_LOOK)] = []
    """The programs that use most CPU, and the one that uses most memory."""
    threads: Threads | None = None
    """Its threads. Absent where /proc hides them."""
    throttled: Share | None = None
    """The share of its CPU quota's periods in which it was stopped for having used it up. Absent without a quota."""
    mem_swap: Bytes = 0
    """Memory that is in swap."""
    major_faults: Amount = 0.0
    """Pages a second that had to be read from swap or from a file."""
    mem_remote: Share | None = None
    """The share of its anonymous memory on NUMA nodes where none of its busy threads ran. Absent with one such node."""
    file_read_rate: Amount | None = None
    """Bytes a second that it read from any file system, pipe or socket. It needs two capabilities."""
    file_write_rate: Amount | None = None
    """Bytes a second that it wrote, likewise."""


class Phase(Record, kw_only=True):
    """All the time in which a job's looks were alike."""

    seconds: Seconds
    """That time."""
    last_taken: Time
    """When the latest of those looks was taken."""
    look: Inside
    """That look, with only its first step and program."""


class StepSeen(Record, kw_only=True):
    """All the looks at one step on one node."""

    name: Name
    """The scheduler's name for it."""
    start: Time
    """When it began."""
    last_taken: Time
    """When it was last seen."""
    cpu_s: Seconds | None = None
    """Its CPU time by then."""
    mem_peak: Bytes | None = None
    """The most memory in any look."""


class ProgramSeen(Record, kw_only=True):
    """All the looks at one program."""

    name: Name
    """Its process name."""
    cpu_s: Seconds = 0.0
    """Its CPU time while it was among the programs that used most."""
    mem_peak: Bytes = 0
    """The most resident memory in any look. Over several nodes, it is the sum of each node's own."""
    procs_peak: Count = 0
    """The most processes, likewise."""


class InsideSummary(Record, kw_only=True):
    """All the looks inside a job on one node."""

    seconds: Seconds = 0.0
    """The time that they cover."""
    phases: list[Phase] = []
    """The longest phases."""
    steps: list[StepSeen] = []
    """The longest steps."""
    programs: list[ProgramSeen] = []
    """The programs that used most."""
