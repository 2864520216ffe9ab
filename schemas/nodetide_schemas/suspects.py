"""Nodes on which jobs fail more than they should."""

from nodetide_schemas.record import Record


class SuspectNode(Record, kw_only=True):
    """One node, and the evidence against it from the runs that ended in a period."""

    node: str
    """The scheduler's name for it."""
    score: float
    """The strength of the evidence. Chance gives a node this score less often than once in e to this power."""
    runs: int
    """Runs on it that completed or failed."""
    failed: int
    """Those that failed."""
    expected: float
    """How many would have, going by the same users' runs on other nodes."""
    users: int
    """Users whose runs failed on it."""
    node_failures: int
    """Runs that the scheduler says were ended by a failure of the node."""
    findings: dict[str, int] = {}
    """For each rule about hardware, the days on which it opened a finding on the node."""
    jobs: list[str] = []
    """The latest jobs that failed on it."""


class Suspects(Record, kw_only=True):
    """The suspect nodes of a period."""

    since: int
    """The period's start."""
    until: int
    """Its end."""
    runs: int
    """The runs that were judged."""
    nodes: int
    """The nodes that they ran on."""
    items: list[SuspectNode]
    """The suspects, the strongest evidence first."""
