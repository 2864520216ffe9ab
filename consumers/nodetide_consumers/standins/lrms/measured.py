"""Jobs' measured use, from live state or straight from agents' samples."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide_consumers.model.arithmetic import total
from nodetide_schemas.lrms import Measured
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Job
from nodetide_schemas.state import JobState


def measured_by_serve(states: Iterable[JobState], jobs: Iterable[Job]) -> dict[str, Measured]:
    """Take the totals of the jobs that all their nodes report."""
    nodes = {job.id: job.nodes or 1 for job in jobs}
    return {s.id: Measured(s.cpu_s, s.mem_used) for s in states if s.id in nodes and s.nodes_reporting >= nodes[s.id]}


def measured_in(samples: Iterable[Sample], jobs: Iterable[Job]) -> dict[str, Measured]:
    """Total each job over its nodes' newest samples. One that some of its nodes do not report is left out."""
    newest: dict[str, Sample] = {}
    for sample in samples:
        if sample.ts >= newest.get(sample.node, sample).ts:
            newest[sample.node] = sample
    parts: defaultdict[str, list[JobSample]] = defaultdict(list)
    for sample in newest.values():
        for part in sample.jobs or ():
            parts[part.id].append(part)
    return {job.id: _total(parts[job.id]) for job in jobs if len(parts[job.id]) >= (job.nodes or 1)}


def _total(parts: list[JobSample]) -> Measured:
    times = [part.cpu_s for part in parts if part.cpu_s is not None]
    return Measured(sum(times) if len(times) == len(parts) else None, total(part.mem for part in parts))
