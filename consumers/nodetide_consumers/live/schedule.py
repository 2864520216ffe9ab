"""The scheduler's side of live state: one snapshot, with indexes that are built once, when first needed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from nodetide_consumers.live.lots import Lot, count_lots
from nodetide_consumers.live.waiting import Waiting, waiting_by_group
from nodetide_consumers.model.job_ids import JobIndex
from nodetide_consumers.model.job_totals import job_state
from nodetide_consumers.model.joined import LiveJob
from nodetide_consumers.model.node_names import NodeNames
from nodetide_consumers.model.others import SharedSnapshot
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, Sample, is_session
from nodetide_schemas.scheduler import ACTIVE_STATES, Allocation, Job, Node, Snapshot
from nodetide_schemas.state import JobState, SchedulerHealth, SourceHealth

_SOURCES_WITH_VALUES = ("nodes", "queues", "jobs", "shares", "statistics")


class Schedule:
    """The newest whole snapshot. A source that it failed to read keeps the values of an earlier one, if newer."""

    def __init__(self, snapshot: Snapshot, taken: int, previous: "Schedule | None" = None) -> None:
        self.taken = taken
        self.read_at: dict[str, int] = {
            name: taken + status.read_at - snapshot.ts
            for name, status in snapshot.sources.items()
            if status.read_at is not None
        }
        """When each source was last read, by the broker's clock."""
        self._others: list[Job] = snapshot.others if isinstance(snapshot, SharedSnapshot) else []
        for name, status in snapshot.sources.items():
            failed = status.error is not None or status.read_at is None
            if failed and previous and previous.read_at.get(name, -1) > self.read_at.get(name, -1):
                self.read_at[name] = previous.read_at[name]
                if name in _SOURCES_WITH_VALUES:
                    snapshot = replace(snapshot, **{name: getattr(previous.snapshot, name)})
                if name == "jobs":
                    self._others = previous._others
        self.snapshot: Snapshot = snapshot
        self.is_batch_system = snapshot.scheduler != "fork"
        """False for `fork`, which only lists its own machine's sessions and says nothing of other nodes."""

    def knows(self, source: str) -> bool:
        """Tell an empty list from one that has never been read."""
        return source in self.read_at or (source not in self.snapshot.sources and bool(getattr(self.snapshot, source)))

    def is_current(self, now: int, source: str | None = None) -> bool:
        """Return whether the snapshot, or one of its sources, is at most three polls old."""
        read_at = self.read_at.get(source) if source in self.snapshot.sources else self.taken
        return read_at is not None and now - read_at <= CURRENT_FOR_INTERVALS * 1000 * self.snapshot.interval

    def health(self, now: int) -> SchedulerHealth:
        ages = {name: max(0, now - read_at) / 1000 for name, read_at in self.read_at.items()}
        return SchedulerHealth(
            name=self.snapshot.scheduler,
            version=self.snapshot.scheduler_version,
            up=self.is_current(now),
            age=max(0, now - self.taken) / 1000,
            sources={
                name: SourceHealth(
                    age=ages.get(name),
                    error=status.error,
                    lost_values=status.lost_values,
                    skipped_records=status.skipped_records,
                )
                for name, status in self.snapshot.sources.items()
            },
        )

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.snapshot.nodes}

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """Every job by id. Where an id repeats, as after a requeue, the record that holds resources wins."""
        return {job.id: job for job in self.snapshot.jobs} | self.active_jobs

    @cached_property
    def active_jobs(self) -> dict[str, Job]:
        return {job.id: job for job in self.snapshot.jobs if job.state in ACTIVE_STATES}

    @cached_property
    def other_ids(self) -> set[str]:
        """The jobs that other replicas watch. Of all that is here, only `allocations` has them too."""
        return {job.id for job in self._others} - self.jobs.keys()

    @cached_property
    def unfinished_arrays(self) -> set[str]:
        """The arrays that have a task which waits or runs."""
        return {job.array_id for job in self._unfinished() if job.array_id}

    @cached_property
    def unfinished_names(self) -> set[tuple[str | None, str | None]]:
        """The owner and name of each job that waits or runs."""
        return {(job.user, job.name) for job in self._unfinished()}

    def _unfinished(self) -> Iterator[Job]:
        return (job for job in self.snapshot.jobs if job.state == "pending" or job.state in ACTIVE_STATES)

    @cached_property
    def index(self) -> JobIndex:
        return JobIndex(self.snapshot.scheduler, self.jobs.values())

    @cached_property
    def inactive_states(self) -> dict[str, JobState]:
        """The pending and ended jobs, which stay as they are until the next snapshot."""
        return {
            job.id: job_state(LiveJob(job.id, job, [])) for job in self.jobs.values() if job.state not in ACTIVE_STATES
        }

    @cached_property
    def allocations(self) -> dict[str, dict[str, Allocation]]:
        """What active jobs hold, by node and then by job id."""
        by_node: dict[str, dict[str, Allocation]] = defaultdict(dict)
        for job in chain(self.active_jobs.values(), (job for job in self._others if job.state in ACTIVE_STATES)):
            for allocation in job.allocations:
                by_node[allocation.node][job.id] = allocation
        return dict(by_node)

    @cached_property
    def lots(self) -> list[Lot]:
        return count_lots(self.snapshot.jobs, self.snapshot.ts)

    @cached_property
    def waiting(self) -> dict[str, dict[str, Waiting]]:
        return waiting_by_group(self.lots)

    def node_for(self, host: str) -> Node | None:
        """Find the node that an agent's host name means."""
        return self.nodes.get(host) or self.nodes.get(self._node_names.find(host) or "")

    def leaves_out(self, sample: Sample) -> bool:
        """Tell whether a node that `node_for` cannot find is outside the cluster, as a login node is."""
        if not self.is_batch_system:
            return False
        # With no list of nodes, go by the sample: an agent reports sessions only where no scheduler runs jobs.
        return bool(self.nodes) or any(map(is_session, sample.jobs or ()))

    @cached_property
    def _node_names(self) -> NodeNames:
        return NodeNames((node.name, node.hostname) for node in self.nodes.values())
