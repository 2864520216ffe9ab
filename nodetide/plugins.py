"""What a site's own collectors, rules, sinks and schedulers build on. docs/plugins.md describes it."""

from nodetide_runtime.plugins import Collector, Fault, JobRule, NodeRule, Refused, Scheduler, Sink
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Allocation, FinishedRun, Job, Node, Queue, Snapshot
from nodetide_schemas.state import JobState

__all__ = [
    "Allocation", "Collector", "Fault", "Finding", "FinishedRun", "Job", "JobRule", "JobState", "Node", "NodeRule",
    "Queue", "Refused", "Sample", "Scheduler", "Sink", "Snapshot",
]  # fmt: skip
