"""The host names of the scheduler's nodes. Samples are stored under the one, and allocations under the other."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from nodetide_consumers.model.node_names import NodeNames
from nodetide_consumers.store.database import Database, storable
from nodetide_schemas.scheduler import Allocation, Node


def write_hosts(db: Database, cluster: str, nodes: Iterable[Node]) -> None:
    """A node keeps every host name that it has had, since its old runs were measured under them."""
    rows = {(cluster, storable(node.name), storable(node.hostname)) for node in nodes if node.hostname}
    db.insert("node_hosts", ("cluster", "node", "host"), list(rows), "ON CONFLICT DO NOTHING")


class NodeHosts:
    """The stored host names of some nodes."""

    def __init__(self, db: Database, cluster: str, nodes: Collection[str]) -> None:
        self._hosts: dict[str, list[str]] = defaultdict(list)
        if nodes and db.columns("node_hosts"):  # version 1 has no such table
            wanted, names = db.one_of([storable(node) for node in nodes])
            sql = f"SELECT node, host FROM node_hosts WHERE cluster = ? AND node {wanted}"
            for node, host in db.query(sql, (cluster, names)):
                self._hosts[node].append(host)

    def names_in(self, allocations: Iterable[Allocation]) -> NodeNames:
        """Return what finds a host among one job's nodes."""
        return NodeNames((held.node, host) for held in allocations for host in self._hosts.get(held.node) or [""])
