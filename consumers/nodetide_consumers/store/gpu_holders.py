"""Finds which GPUs jobs held when samples were taken, for the few samples that do not show it themselves."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nodetide_consumers.model.lives import Span, nearest_run
from nodetide_consumers.store.database import Database, storable
from nodetide_consumers.store.node_hosts import NodeHosts
from nodetide_consumers.store.run_rows import decode_allocations
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Allocation


class Holders(NamedTuple):
    allocations: dict[str, Allocation]
    """What jobs with GPUs held on the sample's node, by job id."""
    configured: int | None = None
    """The scheduler's count of that node's GPUs."""


NO_HOLDERS = Holders({})


class GpuHolders:
    """Reads the runs of some samples' jobs at once. A run that no snapshot has brought yet holds nothing."""

    def __init__(self, db: Database, cluster: str, samples: Sequence[Sample]) -> None:
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._held: dict[str, list[dict[str, Allocation]]] = defaultdict(list)
        wanted, ids = db.one_of({storable(job.id) for sample in samples for job in sample.jobs or ()})
        sql = f"SELECT job, started, ended, allocations FROM runs WHERE cluster = ? AND job {wanted} AND gpus > 0"
        for job, started, ended, allocations in db.query(sql, (cluster, ids)):
            self._spans[job].append((started, ended))
            self._held[job].append({held.node: held for held in decode_allocations(allocations or "[]")})
        nodes = {node for runs in self._held.values() for held in runs for node in held}
        hosts = NodeHosts(db, cluster, nodes)
        self._names = {job: [hosts.names_in(held.values()) for held in runs] for job, runs in self._held.items()}
        wanted, names = db.one_of([storable(node) for node in nodes])
        # Joining '' to the node makes the planner use the index of current rows, and not read each node's whole past.
        sql = f"SELECT node, gpus FROM node_states WHERE cluster = ? AND until IS NULL AND node || '' {wanted}"
        self._configured: dict[str, int | None] = dict(db.query(sql, (cluster, names))) if nodes else {}

    def at(self, sample: Sample, taken: int) -> Holders:
        allocations, configured = {}, None
        for job in sample.jobs or ():
            run = nearest_run(taken, self._spans.get(job.id, ()))
            if run is not None and (node := self._names[job.id][run].find(sample.node)):
                allocations[job.id], configured = self._held[job.id][run][node], self._configured.get(node)
        return Holders(allocations, configured)
