"""The question and the answer of ARC's LRMS description. Names and units are ARC's, not those of the other messages."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import Count, Name, Record

Flag = Literal[0, 1]

# ARC's names for the batch systems that nodetide calls something else.
_ARC_NAMES = {"sge": "gridengine", "condor": "htcondor", "pbspro": "pbs", "torque": "pbs", "slurmpy": "slurm"}
_SCHEDULERS = ("slurm", "pbs", "gridengine", "lsf", "htcondor", "fork")


class QueueOptions(Record, kw_only=True):
    """What to say about one queue."""

    users: list[Name]
    """The users for whom to give free CPUs and queue length."""


class LrmsOptions(Record, kw_only=True):
    """What to describe. Other keys, which ARC passes to its own modules, are ignored."""

    lrms: Name
    """The batch system: `slurm`, `pbs`, `pbspro`, `sge`, `lsf`, `condor` or `fork`, or nodetide's name for it."""
    queues: dict[Name, QueueOptions]
    """The queues, by name. `*` stands for every queue."""
    jobs: list[Name | Count]
    """The ids of the jobs."""
    schedpolicy: str | None = None
    """Text to publish as the cluster's scheduling policy, which no batch system reports in one word."""


class LrmsCluster(Record, kw_only=True):
    """The whole cluster. An array counts as its tasks."""

    lrms_type: Name
    """The batch system."""
    lrms_glue_type: Name | None = None
    """Its name in the GLUE schema."""
    lrms_version: Name
    """Its release."""
    schedpolicy: str | None = None
    """The scheduling policy given in the options."""
    totalcpus: Count
    """CPUs configured."""
    usedcpus: Count
    """CPUs allocated. Under `fork`, the load average."""
    queuedcpus: Count
    """CPUs that waiting jobs ask for."""
    queuedjobs: Count
    """Waiting jobs, held ones included."""
    runningjobs: Count
    """Jobs that are starting, running or ending."""
    cpudistribution: Annotated[str, Meta(pattern=r"^(\d+cpu:\d+( \d+cpu:\d+)*)?$")]
    """How many nodes have each number of CPUs, as in `32cpu:10 64cpu:4`."""


class LrmsUser(Record, kw_only=True):
    """One user's view of a queue."""

    freecpus: dict[str, Count]
    """The CPUs that the user could have now, mapped to the time limit in minutes. 0 is no limit."""
    queuelength: Count
    """The user's waiting jobs."""


class LrmsQueue(Record, kw_only=True):
    """A queue. Times are seconds, and no limit is an absent limit."""

    status: int
    """Its free CPUs, or -1 if it is closed or does not exist."""
    maxrunning: Count
    """The most jobs that may run at once: its limit, or else its CPUs."""
    maxqueuable: Count | None = None
    """The most jobs that it may hold."""
    maxuserrun: Count | None = None
    """The most jobs that one user may run at once."""
    maxwalltime: Count | None = None
    """The longest wall time."""
    minwalltime: Count | None = None
    """The shortest wall time that a job may ask for."""
    defaultwallt: Count | None = None
    """The wall time of a job that asks for none."""
    maxcputime: Count | None = None
    """The most CPU time for each slot."""
    mincputime: Count | None = None
    """The least CPU time that a job may ask for."""
    defaultcput: Count | None = None
    """The CPU time, for each slot, of a job that asks for none."""
    maxtotalcputime: Count | None = None
    """The most CPU time for a whole job."""
    running: Count
    """CPUs that its running jobs hold."""
    queued: Count
    """Waiting jobs."""
    suspended: Count | None = None
    """Suspended jobs."""
    total: Count | None = None
    """Waiting, running and suspended jobs."""
    totalcpus: Count
    """Its CPUs."""
    preemption: Flag | None = None
    """Its jobs can be preempted."""
    acl_users: list[Name] | None = None
    """The only users who may use it."""
    users: dict[Name, LrmsUser]
    """The users who were asked about."""
    nodes: list[Name] | None = None
    """Its nodes, sorted."""


class LrmsJob(Record, kw_only=True):
    """A job."""

    status: Literal["Q", "R", "S", "E", "H", "O", "EXECUTED"]
    """Queued, running, suspended, ending or just ended, held, other, or gone from the batch system."""
    rank: Count | None = None
    """Its place among its queue's waiting jobs, from 1."""
    cpus: Count | None = None
    """CPUs allocated or asked for."""
    mem: Count | None = None
    """Memory in kB (1,024 bytes): as agents measure it, or else the batch system's peak."""
    walltime: Count | None = None
    """Seconds that it has run for."""
    cputime: Count | None = None
    """CPU seconds: as agents measure them, or else as the batch system does."""
    reqwalltime: Count | None = None
    """Its wall time limit in seconds."""
    reqcputime: Count | None = None
    """Its CPU time limit in seconds, or else its wall time limit times its CPUs."""
    nodes: list[Name] | None = None
    """Its nodes, each once, sorted."""
    comment: list[str] | None = None
    """Its name, and why it waits."""


class LrmsNode(Record, kw_only=True):
    """A node."""

    isavailable: Flag
    """It can run jobs."""
    isfree: Flag
    """It is available and has room."""
    pmem: Count | None = None
    """Physical memory in kB (1,024 bytes)."""
    vmem: Count | None = None
    """Physical memory and swap, in kB."""
    slots: Count | None = None
    """Job slots."""
    lcpus: Count | None = None
    """Logical CPUs."""
    pcpus: Count | None = None
    """Sockets."""
    tags: list[str] | None = None
    """Its features or properties."""
    sysname: str | None = None
    """As `uname -s`."""
    release: str | None = None
    """As `uname -r`."""
    machine: str | None = None
    """As `uname -m`."""


class LrmsInfo(Record, kw_only=True):
    """The description of a batch system."""

    cluster: LrmsCluster
    """The whole cluster."""
    queues: dict[Name, LrmsQueue]
    """Every queue that was asked for."""
    jobs: dict[Name, LrmsJob]
    """Every job that was asked for, under the id by which it was asked for."""
    nodes: dict[Name, LrmsNode]
    """Every node."""


class Measured(NamedTuple):
    """What agents measured of a job, on all its nodes."""

    cpu_s: float | None
    mem: int | None


def scheduler_named(lrms: str) -> str:
    """Translate the `lrms` option, which in ARC's configuration may be followed by a default queue."""
    word = lrms.strip().lower().partition(" ")[0]
    scheduler = _ARC_NAMES.get(word, word)
    if scheduler not in _SCHEDULERS:
        raise NodetideError(f"lrms is {lrms!r}, and must be one of {', '.join([*_SCHEDULERS, *_ARC_NAMES])}")
    return scheduler


def parse_options(value: object) -> LrmsOptions:
    """Check decoded JSON against the options' schema, or raise NodetideError."""
    try:
        options = msgspec.convert(value, LrmsOptions)
    except msgspec.ValidationError as error:
        raise NodetideError(f"the options are not valid: {error}") from None
    scheduler_named(options.lrms)
    return options


def options_from_query(scheduler: str, queues: Iterable[str], users: Iterable[str], jobs: Iterable[str]) -> LrmsOptions:
    """Ask about the same users in each queue. Naming no queue asks about all of them."""
    each = {"users": list(users)}
    return parse_options({"lrms": scheduler, "queues": dict.fromkeys(list(queues) or ["*"], each), "jobs": list(jobs)})


def flaws(result: dict[str, Any], options: LrmsOptions) -> Iterator[str]:
    """Say where a result breaks its schema, or leaves out something that was asked for."""
    parts: list[tuple[str, object, type[Record]]] = [("cluster", result.get("cluster"), LrmsCluster)]
    for section, kind in (("queues", LrmsQueue), ("jobs", LrmsJob), ("nodes", LrmsNode)):
        parts += [(f"{section}.{name}", part, kind) for name, part in result.get(section, {}).items()]
    for path, part, schema in parts:
        try:
            msgspec.convert(part, schema)
        except msgspec.ValidationError as error:
            yield f"{path}: {error}"
    for section, asked in (("queues", options.queues.keys() - {"*"}), ("jobs", set(map(str, options.jobs)))):
        yield from (f"{section}.{name} is missing" for name in sorted(asked - result.get(section, {}).keys()))
