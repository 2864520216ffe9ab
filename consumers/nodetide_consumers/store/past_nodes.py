"""Reads nodes as they were: all of them at one moment, and one node's drains."""

from collections import defaultdict

from nodetide_consumers.model.arithmetic import ratio
from nodetide_consumers.model.node_names import NodeNames
from nodetide_consumers.model.timing import not_in_the_future
from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.series import Steps, columns_by_step, read_steps
from nodetide_consumers.store.snapshots import last_seen
from nodetide_schemas.past import Drain
from nodetide_schemas.record import now_ms
from nodetide_schemas.state import NodeState

_SCHEDULED = "node, available, state, flags, reason, cpus, cpus_alloc, mem, mem_alloc, gpus, gpus_alloc"
# This steps through the key from one name to the next, since a year's rows are far too many to read.
_NODE_NAMES = """WITH RECURSIVE names (name) AS (
    SELECT MIN(node) FROM node_states WHERE cluster = ? UNION ALL
    SELECT (SELECT MIN(node) FROM node_states WHERE cluster = ? AND node > name) FROM names WHERE name IS NOT NULL)"""
_AT_A_MOMENT = f"""{_NODE_NAMES} SELECT {_SCHEDULED} FROM names CROSS JOIN node_states WHERE cluster = ? AND node = name
    AND since = (SELECT MAX(since) FROM node_states WHERE cluster = ? AND node = name AND since <= {{at}})
    AND COALESCE(until, {{seen}}) > {{at}}"""


def nodes_at(db: Database, cluster: str, at: int) -> list[NodeState]:
    seen = not_in_the_future(last_seen(db, cluster, "nodes"), now_ms()) + m.ROLLUP_MS
    rows = db.query(_AT_A_MOMENT.format(at=f"{at:d}", seen=f"{seen:d}"), (cluster,) * 4)
    nodes = {row[0]: _scheduled(row) for row in rows}
    hosts = [] if db.is_version_1 else db.query("SELECT node, host FROM node_hosts WHERE cluster = ?", (cluster,))
    names = NodeNames([*((name, None) for name in nodes), *((name, host) for name, host in hosts if name in nodes)])
    for host, values in _measured(db, cluster, at).items():
        if not rows:
            _add_measured(nodes.setdefault(host, NodeState(name=host, up=True)), values)
        elif name := names.find(host):
            nodes[name].host = host if host != name else None
            _add_measured(nodes[name], values)
    return [nodes[name] for name in sorted(nodes)]


def _scheduled(row: Row) -> NodeState:
    name, available, state, flags, reason, *amounts = row
    held = dict(zip(("cpus", "cpus_alloc", "mem_total", "mem_alloc", "gpus", "gpus_alloc"), amounts, strict=True))
    return NodeState(
        name=name, up=False, available=bool(available), state=state, flags=_split(flags), reason=reason, **held
    )


def _split(flags: str | None) -> list[str]:
    return flags.split(",") if flags else []


def _measured(db: Database, cluster: str, at: int) -> dict[str, dict[str, float]]:
    step = Steps(at // m.ROLLUP_MS * m.ROLLUP_MS, m.ROLLUP_MS, 1)
    sql = "SELECT DISTINCT node FROM agent_epochs WHERE cluster = ? AND last_taken >= ?"
    wanted, hosts = db.one_of([host for (host,) in db.query(sql, (cluster, step.first))])
    measured: dict[str, dict[str, float]] = defaultdict(dict)
    for row in read_steps(db, cluster, "node", f"node {wanted}", (hosts,), m.NODE_AGGREGATES, step):
        columns = columns_by_step([row], m.NODE_AGGREGATES, step)
        measured[row[0]] = {name: value for name, (value,) in columns.items() if value is not None}
    return measured


def _add_measured(node: NodeState, values: dict[str, float]) -> None:
    node.up, node.cpu_busy, node.gpu_busy = True, ratio(values.get("cpu_busy"), 1), ratio(values.get("gpu_util"), 1)
    node.load1, node.power_w, node.gpu_power_w = (
        ratio(values.get(name), 1) for name in ("load1", "power_w", "gpu_power_w")
    )
    if cpus := values.get("cpus"):
        node.cpus, node.cpus_used = node.cpus or int(cpus), node.cpu_busy and round(node.cpu_busy * cpus, 4)
    if gpus := values.get("gpus"):
        node.gpus = node.gpus or int(gpus)
        node.gpus_used = node.gpu_busy and round(node.gpu_busy * node.gpus, 4)
    if "mem_used" in values:
        node.mem_total, node.mem_used = int(values["mem_total"]), max(0, int(values["mem_used"]))
        node.mem_share = ratio(node.mem_used, node.mem_total)


def drains_of(db: Database, cluster: str, node: str, since: int, until: int) -> list[Drain]:
    """Return them newest first. A drain has a row for each job that ends in it, so rows of one reason are joined."""
    sql = "SELECT since, until, state, flags, reason FROM node_states WHERE cluster = ? AND node = ? AND NOT available"
    sql += " AND since < ? AND (until IS NULL OR until > ?) ORDER BY since"
    drains: list[Drain] = []
    for began, ended, state, flags, reason in db.query(sql, (cluster, storable(node), until, since)):
        if drains and (drains[-1].until, drains[-1].reason) == (began, reason):
            began = drains.pop().since
        drains.append(Drain(since=began, until=ended, state=state, flags=_split(flags), reason=reason))
    return drains[::-1]
