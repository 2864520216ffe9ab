"""Jobs' measured use, from live state or straight from agents' samples. Only jobs that all their nodes report count."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode
from nodetide_consumers.model.present_use import whole_use
from nodetide_consumers.model.run_figures import are_all_nodes, node_count
from nodetide_schemas.lrms import Measured
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Job
from nodetide_schemas.state import JobState


def measured_live(jobs: Iterable[LiveJob]) -> dict[str, Measured]:
    uses = ((job.id, whole_use(job)) for job in jobs if job.parts and job.is_whole)
    return {job_id: Measured(cpu_s, mem) for job_id, (_, _, cpu_s, _, mem) in uses}


def measured_by_serve(states: Iterable[JobState], jobs: Iterable[Job]) -> dict[str, Measured]:
    """`serve` may have no poller, so the count of each job's nodes is taken from `jobs`."""
    counts = {job.id: node_count(job) for job in jobs}
    return {
        state.id: Measured(state.cpu_s, state.mem_used)
        for state in states
        if state.id in counts and are_all_nodes(state.nodes_reporting, counts[state.id])
    }


def measured_in(samples: Iterable[Sample], jobs: Iterable[Job]) -> dict[str, Measured]:
    """Total each job over its nodes' newest samples."""
    newest: dict[str, Sample] = {}
    for sample in samples:
        if sample.ts >= newest.get(sample.node, sample).ts:
            newest[sample.node] = sample
    parts: defaultdict[str, list[JobPart]] = defaultdict(list)
    for sample in newest.values():
        node = LiveNode(sample.node, None, sample, None, {})
        for measured in sample.jobs or ():
            parts[measured.id].append(JobPart(node, measured, None))
    return measured_live(LiveJob(job.id, job, parts[job.id]) for job in jobs)
