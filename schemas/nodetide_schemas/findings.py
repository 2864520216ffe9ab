"""Something that is going wrong with a job or a node: the message of the `findings` topic."""

from typing import Literal, get_args

from nodetide_schemas.record import ClusterName, Count, Name, Record, Text, Time
from nodetide_schemas.silences import Silenced

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {severity: rank for rank, severity in enumerate(get_args(Severity))}


class Finding(Record, kw_only=True):
    """A finding is published under one id when it opens, whenever it is updated, and when it resolves."""

    v: Literal[1]
    """The format's version."""
    cluster: ClusterName
    """The cluster."""
    id: Text
    """Made of the rule, the subject and the run, so replay gives the same id."""
    rule: Name
    """The rule that raised it."""
    severity: Severity
    """`info`, `warning` or `critical`."""
    opened: Time
    """When it opened, in event time."""
    revision: Count = 0
    """Absent or 0 when it opens, and raised by each update. Of two messages, the higher revision is the newer."""
    resolved: Time | None = None
    """When it resolved. Absent while it is open."""
    lapsed: Time | None = None
    """When the fault of a job went away. The finding stays open as `info`, in case the fault returns."""
    job: Name | None = None
    """The job, or the array, that it is about. Of several jobs of one user and name, it is the first."""
    user: Name | None = None
    """That job's owner."""
    nodes: list[Name] = []
    """The nodes involved. While it is open, those that are still affected. A long list is cut short."""
    node_count: Count | None = None
    """How many nodes are involved."""
    jobs: list[Name] = []
    """The tasks or jobs of one name involved, or the jobs on a faulty node or GPU. A long list is cut short."""
    summary: Text
    """What is wrong, in one sentence."""
    evidence: dict[Name, float] = {}
    """The numbers behind it."""
    advice: Text
    """What to do, in one sentence."""
    silenced: Silenced | None = None
    """The silence that keeps it from notifying, or that did when it resolved."""
    notified: bool = False
    """It has been severe enough to notify while not silenced, so its resolution notifies too."""

    def is_older_than(self, other: "Finding") -> bool:
        """Compare two messages of one finding. A topic that is read again gives old ones after new ones."""
        return (self.resolved is not None, self.revision) < (other.resolved is not None, other.revision)
