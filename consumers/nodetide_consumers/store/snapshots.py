"""Stores what the scheduler's snapshots say: runs, node states and users' allocations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodetide_consumers.model.arithmetic import storable_total
from nodetide_consumers.store.database import LARGEST_INTEGER, Database, Row, storable
from nodetide_consumers.store.node_hosts import write_hosts
from nodetide_consumers.store.runs import write_listed
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Node, Snapshot

_NODE_COLUMNS = (
    "available", "state", "flags", "reason", "cpus", "cpus_alloc", "mem", "mem_alloc", "gpus", "gpus_alloc",
)  # fmt: skip
USER_COLUMNS = ("jobs_running", "jobs_pending", "cpus_alloc", "mem_alloc", "gpus_alloc")
# A suspended job's CPUs are lent to another, so counting both would count them twice.
_RUNNING_STATES = ACTIVE_STATES - {"suspended"}


def is_fresh(snapshot: Snapshot, source: str) -> bool:
    """Return whether this poll read the source. If not, the snapshot holds its old values or none."""
    status = snapshot.sources.get(source)
    if status is None:
        return not snapshot.sources or bool(getattr(snapshot, source))
    return status.error is None and status.read_at is not None


def write_snapshot(db: Database, cluster: str, snapshot: Snapshot, taken: int) -> None:
    """Apply a snapshot, unless it or a later one has been."""
    db.lock(f"runs {cluster}")
    latest, seen_before = db.query("SELECT snapshot_taken, jobs_seen FROM clusters WHERE cluster = ?", (cluster,))[0]
    if latest is not None and taken <= latest:
        return
    sql = "UPDATE clusters SET snapshot_taken = ?, scheduler = ? WHERE cluster = ?"
    db.execute(sql, (taken, storable(snapshot.scheduler), cluster))
    if is_fresh(snapshot, "nodes"):
        states = {storable(node.name): _node_state(node) for node in snapshot.nodes}
        _write_changes(db, cluster, "node_states", "node", _NODE_COLUMNS, states, taken)
        write_hosts(db, cluster, snapshot.nodes)
    if is_fresh(snapshot, "jobs"):
        db.execute("UPDATE clusters SET jobs_seen = ? WHERE cluster = ?", (taken, cluster))
        write_listed(db, cluster, snapshot.jobs, snapshot.scheduler, taken, seen_before or taken)
        _write_changes(db, cluster, "user_allocations", "user_name", USER_COLUMNS, _by_user(snapshot.jobs), taken)


def _node_state(node: Node) -> Row:
    texts = [text and storable(text) for text in (node.state, ",".join(node.flags) or None, node.reason)]
    return node.available, *texts, node.cpus, node.cpus_alloc, node.mem, node.mem_alloc, node.gpus, node.gpus_alloc


def _by_user(jobs: Iterable[Job]) -> dict[str, Row]:
    active: dict[str, list[Job]] = defaultdict(list)
    pending: dict[str, int] = defaultdict(int)
    for job in jobs:
        if job.user and job.state == "pending":
            pending[storable(job.user)] += job.count
        elif job.user and job.state in _RUNNING_STATES:
            active[storable(job.user)].append(job)
    return {user: _allocation(active[user], pending[user]) for user in active.keys() | pending.keys()}


def _allocation(active: list[Job], pending: int) -> Row:
    held = [storable_total(getattr(job, name) for job in active) if active else 0 for name in ("cpus", "mem", "gpus")]
    return len(active), min(pending, LARGEST_INTEGER), *held


def _write_changes(
    db: Database, cluster: str, table: str, key: str, columns: Sequence[str], present: dict[str, Row], taken: int
) -> None:
    """End each row that no longer holds, and begin one for each new value."""
    sql = f"SELECT {key}, since, {', '.join(columns)} FROM {table} WHERE cluster = ? AND until IS NULL"
    stored = {row[0]: row for row in db.query(sql, (cluster,))}
    ended = [(cluster, name, row[1], taken) for name, row in stored.items() if present.get(name) != row[2:]]
    begun = [(cluster, name, taken, *row) for name, row in present.items() if stored.get(name, ())[2:] != row]
    db.update(table, ("cluster", key, "since"), ("until",), ended)
    db.insert(table, ("cluster", key, "since", *columns), begun)
