"""The summaries of all nodes and active jobs, made in one pass over the samples.

A large cluster's samples do not fit in the CPU's caches, and fetching an object from memory costs more than what is
done with it. So each sample is decoded, used for all that it is needed for, and let go before the next.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from nodetide_consumers.live.node_totals import node_state
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.model.job_totals import job_state, unnamed_state
from nodetide_consumers.model.joined import JobPart, LiveJob, LiveNode
from nodetide_schemas.state import JobState, NodeState


class Summaries:
    def __init__(self, names: Iterable[str], join: Callable[[str], LiveNode], schedule: Schedule | None) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.jobs: dict[str, JobState] = {}
        """The cluster's jobs that a current sample holds, or that hold resources by the scheduler."""
        self.unlisted_jobs: dict[str, LiveJob] = {}
        """What runs outside the scheduler. The nodes of their parts have no samples."""
        self.unnamed: list[JobState] = []
        self._join = join
        self._scheduled = schedule.jobs if schedule else {}
        self._only_node: dict[str, str] = {}
        """Of each job that was summed as soon as it was seen."""
        self._gathered: dict[str, list[JobPart]] = defaultdict(list)
        for name in names:
            self._add_node(join(name))
        del self._join  # which would make a cycle with the view that holds this
        for job_id, parts in self._gathered.items():
            job = LiveJob(job_id, self._scheduled.get(job_id), parts)
            if job.unlisted:
                self.unlisted_jobs[job_id] = job
            else:
                self.jobs[job_id] = job_state(job)
        for job_id in schedule.active_jobs.keys() - self.jobs.keys() if schedule else ():
            self.jobs[job_id] = job_state(LiveJob(job_id, self._scheduled[job_id], []))

    def nodes_reporting(self, job_id: str) -> list[str]:
        if job_id in self._only_node:
            return [self._only_node[job_id]]
        return list(dict.fromkeys(part.node.name for part in self._gathered.get(job_id, ())))

    def _add_node(self, node: LiveNode) -> None:
        self.nodes[node.name] = node_state(node)
        if (sample := node.sample) is None:
            return
        if sample.strays and not node.unlisted:
            self.unnamed += [unnamed_state(use) for use in sample.strays if use.unnamed_jobs]
        jobs, gathered, light = self.jobs, self._gathered, None
        for measured in sample.jobs or ():
            job_id = measured.id
            scheduled, held = self._scheduled.get(job_id), node.allocations.get(job_id)
            if scheduled and len(scheduled.allocations) == 1 and job_id not in jobs and job_id not in gathered:
                jobs[job_id] = job_state(LiveJob(job_id, scheduled, [JobPart(node, measured, held)]))
                self._only_node[job_id] = node.name
                continue
            if job_id in jobs:
                self._take_back(job_id)
            light = light or node.without_sample()
            gathered[job_id].append(JobPart(light, measured, held))

    def _take_back(self, job_id: str) -> None:
        """A job that holds one node is reported a second time, as when its last run lingers on another."""
        del self.jobs[job_id]
        node = self._join(self._only_node.pop(job_id))
        first = next(each for each in (node.sample and node.sample.jobs) or () if each.id == job_id)
        self._gathered[job_id].append(JobPart(node.without_sample(), first, node.allocations.get(job_id)))
