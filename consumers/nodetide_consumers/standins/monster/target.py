"""Fills MonSTer's tables in PostgreSQL from the scheduler's snapshots, a row a minute."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from nodetide_consumers.model.timing import is_in_the_future
from nodetide_consumers.standins.monster.nodes import KnownNode, labels, match_nodes
from nodetide_consumers.standins.monster.rows import JOB_COLUMNS, job_row, jobs_by_node, node_values
from nodetide_consumers.store.database import Row
from nodetide_consumers.store.forgetting import COLUMNS, REPLACING, Forgotten
from nodetide_consumers.store.postgres import PostgresDatabase
from nodetide_consumers.store.samples import Written
from nodetide_consumers.store.snapshots import is_fresh
from nodetide_consumers.store.target import Received
from nodetide_runtime.secrets import read_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import ACTIVE_STATES, FinishedRun, Job, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import JOBS, SCHEDULER, Topic

_METRIC_TABLES = {
    "memoryusage": "value REAL",
    "memory_used": "value INT",
    "cpu_load": "value INT",
    "state": "value INT",
    "node_jobs": "jobs INTEGER[], cpus INTEGER[]",
}
_FORGOTTEN = "slurm.nodetide_forgotten"
_ROW_KEY = "timestamp TIMESTAMPTZ NOT NULL, nodeid INT NOT NULL REFERENCES nodes (nodeid)"
_PERSONAL = ("user_id", "group_id", "name", "command", "current_working_directory")
_UNFINISHED = "'{" + ",".join(sorted(state.upper() for state in ACTIVE_STATES | {"pending"})) + "}'::text[]"
_ORDER = [list(JOB_COLUMNS).index(name) for name in ("submit_time", "start_time")]


class MonsterTarget:
    topics: Sequence[Topic] = (SCHEDULER, JOBS)

    def __init__(self, settings: Settings) -> None:
        self._cluster = settings.cluster
        self._listed: dict[str, Job] = {}
        """The jobs of the last snapshot stored. Most are the same in the next."""
        password = read_secret("sink.password", None, settings.sink.password_file)
        self._db = PostgresDatabase(settings.store or "", read_only=False, password=password)

    def open(self) -> str:
        db = self._db
        with db.transaction():
            db.lock("monster")
            self._create_missing_tables()
            clusters = [name for (name,) in db.query("SELECT cluster FROM slurm.nodetide_sinks")]
            if clusters and self._cluster not in clusters:
                raise NodetideError(
                    f"these MonSTer tables hold cluster {clusters[0]}, and jobs with the same id would replace each "
                    f"other: give {self._cluster} its own database, or if it was renamed, correct slurm.nodetide_sinks"
                )
            row = (self._cluster, secrets.token_hex(6), 1)
            db.insert("slurm.nodetide_sinks", ("cluster", "id", "version"), [row], "ON CONFLICT DO NOTHING")
            return str(db.query("SELECT id FROM slurm.nodetide_sinks WHERE cluster = ?", (self._cluster,))[0][0])

    def _create_missing_tables(self) -> None:
        db = self._db
        if not db.query("SELECT 1 FROM pg_namespace WHERE nspname = 'slurm'"):
            db.execute("CREATE SCHEMA slurm")
        tables = {
            "nodes": "nodeid SERIAL PRIMARY KEY, hostname TEXT, servicetag TEXT, os_ip_addr TEXT",
            "slurm.jobs": ", ".join(f"{name} {kind}" for name, kind in JOB_COLUMNS.items()),
            "slurm.nodetide_sinks": "cluster TEXT PRIMARY KEY, id TEXT, version INT, last_minute BIGINT",
            _FORGOTTEN: "cluster TEXT, digest TEXT, alias TEXT, until BIGINT, PRIMARY KEY (cluster, digest)",
        }
        for table, columns in tables.items():
            if not db.columns(table):
                db.execute(f"CREATE TABLE {table} ({columns})")
        if "hostname" not in db.columns("nodes"):
            db.execute("ALTER TABLE nodes ADD COLUMN hostname TEXT")
        for name, columns in _METRIC_TABLES.items():
            if not db.columns(f"slurm.{name}"):
                db.execute(f"CREATE TABLE slurm.{name} ({_ROW_KEY}, {columns})")
                db.execute(f"CREATE INDEX ON slurm.{name} (timestamp DESC)")
                if schema := db.timescale_schema():
                    db.query(f"SELECT {schema}.create_hypertable('slurm.{name}', 'timestamp')")

    def write(self, records: Sequence[Received]) -> Written:
        listed = dict(self._listed)
        with self._db.transaction():
            self._db.lock("monster")
            forgotten = Forgotten.read(self._db, self._cluster, _FORGOTTEN)
            for content, taken in records:
                if isinstance(content, Snapshot):
                    self._write_snapshot(forgotten.snapshot(content), taken // 60_000, listed)
            # The part of a job before a resize has ended, but the job has not.
            runs = [forgotten.job(content.job) for content, _ in records if isinstance(content, FinishedRun)]
            if jobs := [job for job in runs if job.state != "resized"]:
                self._write_jobs(jobs, labels(self._db))
        self._listed = listed
        return Written()

    def _write_snapshot(self, snapshot: Snapshot, minute: int, listed: dict[str, Job]) -> None:
        """The tables have no keys, so the last minute written is kept beside them, in the same transaction."""
        db = self._db
        last_minute = db.query("SELECT last_minute FROM slurm.nodetide_sinks WHERE cluster = ?", (self._cluster,))[0][0]
        now = now_ms()
        if last_minute and is_in_the_future(last_minute * 60_000, now) and not is_in_the_future(minute * 60_000, now):
            last_minute = minute - 1  # a wrong clock must not block every snapshot until the date that it gave
        if minute <= (last_minute or 0) or not is_fresh(snapshot, "nodes"):
            return
        nodes = match_nodes(db, snapshot.nodes)
        if last_minute is None:
            last_minute = self._last_minute_of_monster(nodes)
        sql = "UPDATE slurm.nodetide_sinks SET last_minute = ? WHERE cluster = ?"
        db.execute(sql, (max(minute, last_minute), self._cluster))
        if minute <= last_minute:
            return
        timestamp = datetime.fromtimestamp(minute * 60, UTC)
        state_as_list = db.columns("slurm.state")["value"].endswith("[]")
        rows: dict[str, dict[int, Row]] = defaultdict(dict)
        for node in snapshot.nodes:
            if known := nodes.get(node.name):
                for table, value in node_values(node, state_as_list=state_as_list).items():
                    rows[table][known.nodeid] = (timestamp, known.nodeid, value)
        for table, by_id in rows.items():
            db.insert(f"slurm.{table}", ("timestamp", "nodeid", "value"), list(by_id.values()))
        if is_fresh(snapshot, "jobs"):
            on_nodes = jobs_by_node(snapshot.jobs)
            busy = [(timestamp, nodes[name].nodeid, *arrays) for name, arrays in on_nodes.items() if name in nodes]
            db.insert("slurm.node_jobs", ("timestamp", "nodeid", "jobs", "cpus"), busy)
            current = {job.id: replace(job, time_used=None, time_waited=None) for job in snapshot.jobs}
            changed = [job for job in current.values() if job != listed.get(job.id)]
            listed.clear()
            listed.update(current)
            self._write_jobs(changed, {name: row.os_ip_addr or name for name, row in nodes.items()})

    def _last_minute_of_monster(self, nodes: dict[str, KnownNode]) -> int:
        """Kafka may hold snapshots from when MonSTer's own collector was still running."""
        sql = "SELECT extract(epoch FROM MAX(timestamp)) FROM slurm.state WHERE nodeid = ANY(?)"
        return int(self._db.query(sql, ([row.nodeid for row in nodes.values()],))[0][0] or 0) // 60

    def _write_jobs(self, jobs: Iterable[Job], node_labels: dict[str, str]) -> None:
        state_as_list = self._db.columns("slurm.jobs")["job_state"].endswith("[]")
        rows = [row for job in jobs if (row := job_row(job, self._cluster, node_labels, state_as_list=state_as_list))]
        latest = {row[0]: row for row in sorted(rows, key=lambda row: [row[index] for index in _ORDER])}
        self._db.insert("slurm.jobs", list(JOB_COLUMNS), list(latest.values()), _unless_older(state_as_list))

    def forget(self, user: str) -> Counter[str]:
        db = self._db
        with db.transaction():
            db.lock("monster")
            alias, rows = Forgotten.read(db, self._cluster, _FORGOTTEN).add([user])
            db.insert(_FORGOTTEN, COLUMNS, rows, REPLACING)
            emptied = ", ".join(f"{name} = NULL" for name in _PERSONAL)
            changed = db.execute(f"UPDATE slurm.jobs SET user_name = ?, {emptied} WHERE user_name = ?", (alias, user))
        return +Counter({"slurm.jobs": changed})

    def maintain(self, *, after_outage: bool = False) -> None:
        pass

    def close(self) -> None:
        self._db.close()


def _unless_older(state_as_list: bool) -> str:
    """The table holds one row for an id. Snapshots and finished runs come in any order, and the latest news wins."""

    def unfinished(row: str) -> str:
        return f"{row}.job_state && {_UNFINISHED}" if state_as_list else f"{row}.job_state = ANY({_UNFINISHED})"

    def merged(name: str) -> str:
        # What one source does not know, such as a command that MonSTer stored, stays for as long as the run does.
        new = "NULLIF(excluded.nodes, '{}')" if name == "nodes" else f"excluded.{name}"
        return (
            f"COALESCE({new}, CASE WHEN excluded.submit_time = jobs.submit_time THEN jobs.{name} END, excluded.{name})"
        )

    names = list(JOB_COLUMNS)[1:]
    values = ", ".join(map(merged, names))
    return (
        f"ON CONFLICT (job_id) DO UPDATE SET ({', '.join(names)}) = ({values})"
        f" WHERE ({', '.join(f'jobs.{name}' for name in names)}) IS DISTINCT FROM ({values})"
        " AND (excluded.submit_time > COALESCE(jobs.submit_time, -1) OR excluded.submit_time = jobs.submit_time"
        f" AND ({unfinished('jobs')} OR NOT {unfinished('excluded')} OR excluded.start_time >= jobs.end_time))"
    )
