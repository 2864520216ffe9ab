"""The API's answers about the past: lists of runs, a node's drains, and the cluster at one moment."""

from nodetide_schemas.findings import Finding
from nodetide_schemas.record import Record, Time
from nodetide_schemas.state import Capacity, JobState, NodeState


class ListedRun(JobState, kw_only=True):
    """One run of a job. Its use and efficiencies are those of its whole time, even while it runs."""

    qos: str | None = None
    """Its quality of service."""
    node_list: str | None = None
    """Its nodes in the scheduler's short form."""
    elapsed: float | None = None
    """The time that it has run for, without suspensions. Absent if it never started."""
    exit_code: int | None = None
    """Its exit status."""
    signal: int | None = None
    """The signal that ended it."""
    wasted_core_hours: float | None = None
    """Core-hours that it held and did not compute in."""
    wasted_gpu_hours: float | None = None
    """The same of its GPUs."""
    work_dir: str | None = None
    """Its working folder, for its owner and administrators alone."""
    output_file: str | None = None
    """The file that takes its standard output, likewise."""
    mail_user: str | None = None
    """Where its owner asked the scheduler to send mail about it, likewise."""


class Drain(Record, kw_only=True):
    """A time in which the scheduler gave a node no new jobs."""

    since: Time
    """When it began."""
    until: Time | None = None
    """When it ended. Absent while it lasts."""
    state: str | None = None
    """The node's last state in that time."""
    flags: list[str] = []
    """Its last conditions, such as `drain`."""
    reason: str | None = None
    """The scheduler's reason."""


class ClusterMoment(Record, kw_only=True):
    """The cluster as it was. What was measured is the mean of the five minutes that hold the moment."""

    at: Time
    """The moment."""
    capacity: Capacity
    """Sums over `nodes`."""
    nodes: list[NodeState]
    """The scheduler's nodes, or with no scheduler all that reported."""
    findings: list[Finding] = []
    """The findings that were open, each in its final state."""
