"""Stores what the scheduler's snapshots say: runs, node states, capacities and users' allocations."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodetide_consumers.model.arithmetic import storable_total
from nodetide_consumers.model.timing import CLOCKS_AGREE_MS, is_in_the_future
from nodetide_consumers.store.database import LARGEST_INTEGER, Database, Row, storable
from nodetide_consumers.store.node_hosts import write_hosts
from nodetide_consumers.store.runs import write_listed
from nodetide_consumers.wording import utc_time
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import ACTIVE_STATES, Job, Node, Snapshot

log = logging.getLogger(__name__)

SOURCES = {"node_states": "nodes", "capacities": "nodes", "user_allocations": "jobs"}
"""The poller's source for each table whose rows hold from `since` to `until`."""
_GAP_INTERVALS = 3
_SHORTEST_GAP_MS = 300_000
_NODE_COLUMNS = (
    "available", "state", "flags", "reason", "cpus", "cpus_alloc", "mem", "mem_alloc", "gpus", "gpus_alloc",
)  # fmt: skip
CAPACITY_COLUMNS = ("nodes", "cpus", "gpus", "cpus_available", "gpus_available")
ALL_QUEUES = ""
"""The `queue` of the whole cluster's rows in `capacities`."""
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
    latest = db.query("SELECT snapshot_taken FROM clusters WHERE cluster = ?", (cluster,))[0][0]
    if latest is not None and taken <= latest:
        now = now_ms()
        if is_in_the_future(taken, now) or not is_in_the_future(latest, now):
            return
        _forget_the_future(db, cluster, taken)
    nodes_before, jobs_before = (last_seen(db, cluster, source) for source in ("nodes", "jobs"))
    db.execute(
        "UPDATE clusters SET snapshot_taken = ?, scheduler = ?, nodes_seen = ? WHERE cluster = ?",
        (taken, storable(snapshot.scheduler), taken if is_fresh(snapshot, "nodes") else nodes_before, cluster),
    )
    if is_fresh(snapshot, "nodes"):
        _note_gap(db, cluster, "nodes", nodes_before, taken, snapshot.interval)
        states = {storable(node.name): _node_state(node) for node in snapshot.nodes}
        _write_changes(db, cluster, "node_states", "node", _NODE_COLUMNS, states, taken)
        _write_changes(db, cluster, "capacities", "queue", CAPACITY_COLUMNS, _capacities(snapshot.nodes), taken)
        write_hosts(db, cluster, snapshot.nodes)
    if is_fresh(snapshot, "jobs"):
        _note_gap(db, cluster, "jobs", jobs_before, taken, snapshot.interval)
        db.execute("UPDATE clusters SET jobs_seen = ? WHERE cluster = ?", (taken, cluster))
        write_listed(db, cluster, snapshot.jobs, snapshot.scheduler, taken, jobs_before or taken)
        _write_changes(db, cluster, "user_allocations", "user_name", USER_COLUMNS, _by_user(snapshot.jobs), taken)


def last_seen(db: Database, cluster: str, source: str) -> int:
    """Return when the poller last read "jobs" or "nodes", or 0. What has not ended is known to have held until then."""
    seen = "jobs_seen" if source == "jobs" else "COALESCE(nodes_seen, snapshot_taken)"
    sql = f"SELECT COALESCE(MAX({seen}), 0) FROM {db.table('clusters')} WHERE cluster = ?"
    return int(db.query(sql, (cluster,))[0][0])


def read_gaps(db: Database, cluster: str, source: str, since: int, until: int) -> list[Row]:
    """Return the start and end of each time within a period for which nothing is known of a source."""
    if db.is_version_1:
        return []
    sql = "SELECT since, until FROM poller_gaps WHERE cluster = ? AND source = ? AND since < ? AND until > ?"
    return db.query(sql, (cluster, source, until, since))


def _note_gap(db: Database, cluster: str, source: str, seen_before: int, taken: int, interval: float) -> None:
    """If the source has gone unread for long, end its rows at the first poll that was missed."""
    if seen_before and taken - seen_before > max(_GAP_INTERVALS * interval * 1000, _SHORTEST_GAP_MS):
        missed = seen_before + max(1, int(interval * 1000))
        for table in (table for table, its_source in SOURCES.items() if its_source == source):
            db.execute(f"UPDATE {table} SET until = ? WHERE cluster = ? AND until IS NULL", (missed, cluster))
        db.insert("poller_gaps", ("cluster", "source", "since", "until"), [(cluster, source, missed, taken)])


def _forget_the_future(db: Database, cluster: str, taken: int) -> None:
    """Undo what a wrong clock dated after a snapshot that is right. It would block every snapshot until that date."""
    log.warning("the store holds a snapshot from the future; undoing what is dated after %s", utc_time(taken))
    for table in (*SOURCES, "poller_gaps"):
        db.execute(f"DELETE FROM {table} WHERE cluster = ? AND since >= ?", (cluster, taken))
        db.execute(f"UPDATE {table} SET until = ? WHERE cluster = ? AND until > ?", (taken, cluster, taken))
    listed = "cluster = ? AND source = 'snapshot'"
    db.execute(f"DELETE FROM runs WHERE {listed} AND started > ?", (cluster, taken + CLOCKS_AGREE_MS))
    for column in ("ended", "recorded"):
        db.execute(f"UPDATE runs SET {column} = ? WHERE {listed} AND {column} > ?", (taken, cluster, taken))
    for column in ("snapshot_taken", "jobs_seen", "nodes_seen"):
        db.execute(f"UPDATE clusters SET {column} = ? WHERE cluster = ? AND {column} > ?", (taken, cluster, taken))


def _node_state(node: Node) -> Row:
    texts = [text and storable(text) for text in (node.state, ",".join(node.flags) or None, node.reason)]
    return node.available, *texts, node.cpus, node.cpus_alloc, node.mem, node.mem_alloc, node.gpus, node.gpus_alloc


def _capacities(nodes: Iterable[Node]) -> dict[str, Row]:
    members: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for queue in (ALL_QUEUES, *node.queues):
            members[queue].append(node)
    return {storable(queue): _capacity(its_nodes) for queue, its_nodes in members.items()}


def _capacity(nodes: list[Node]) -> Row:
    cpus, gpus = storable_total(node.cpus for node in nodes), storable_total(node.gpus for node in nodes)
    usable = [node for node in nodes if node.available]
    cpus_usable, gpus_usable = (
        storable_total(node.cpus for node in usable),
        storable_total(node.gpus for node in usable),
    )
    return len(nodes), cpus, gpus, cpus and (cpus_usable or 0), gpus and (gpus_usable or 0)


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
