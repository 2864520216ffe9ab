"""What advice must know of the cluster: what a job's queue can give, and what its scheduler's accounting sees."""

import re
from typing import NamedTuple

from nodetide_consumers.model.arithmetic import highest
from nodetide_schemas.scheduler import Job, Queue, Snapshot


class Site(NamedTuple):
    scheduler: str | None = None
    release: tuple[int, ...] = ()
    queue: Queue | None = None
    queue_mem: int | None = None
    """The memory of the queue's largest node."""
    cluster_mem: int | None = None

    @property
    def accounts_last_moment(self) -> bool:
        """From 24.11, Slurm takes a step's peak from the kernel when it ends. Others only look now and then."""
        return self.scheduler == "slurm" and self.release >= (24, 11)


def site_of(snapshot: Snapshot, job: Job | None) -> Site:
    queues = job.queues if job else []
    largest = highest(node.mem for node in snapshot.nodes)
    return Site(
        snapshot.scheduler,
        tuple(map(int, re.findall(r"[0-9]{1,9}", snapshot.scheduler_version or "")[:2])),
        next((queue for queue in snapshot.queues if [queue.name] == queues), None),
        highest(node.mem for node in snapshot.nodes if any(name in node.queues for name in queues)) or largest,
        largest,
    )
