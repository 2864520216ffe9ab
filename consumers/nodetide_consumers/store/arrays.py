"""Reads an array that has too many tasks to load: its totals, its telling tasks, and its tasks in order."""

from collections import Counter
from collections.abc import Collection, Generator
from contextlib import closing
from typing import NamedTuple

from nodetide_consumers.model.plausible import FIGURE_COLUMNS_SQL, is_billable_sql
from nodetide_consumers.model.run_figures import elapsed_sql, mean_cpus_sql, peak_memory_sql
from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.store.database import LARGEST_INTEGER, Database, Row, storable
from nodetide_consumers.store.run_reads import read_runs
from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job

_KEYS_AT_ONCE = 500
# Joining '' to a column keeps the planner off its index, which would give it every task or every job of a user.
_IS_LATEST = """NOT EXISTS (SELECT 1 FROM runs AS later WHERE later.cluster = runs.cluster AND later.job = runs.job
    AND (later.submitted, later.started) > (runs.submitted, runs.started) AND later.array_id || '' = runs.array_id)"""
_IN_ORDER = "started = 0, started, job {bytewise}"

_STOPPED = "COALESCE(ended, {now})"
_TASKS = f"""
SELECT job, state, failed_step_state, task_count, started, cpus, mem_peak, mem_peak_task,
    COALESCE(node_count, nodes) AS nodes,
    CASE WHEN started > 0 AND {is_billable_sql(_STOPPED)} THEN {elapsed_sql(_STOPPED)} END AS seconds,
    {mean_cpus_sql(elapsed_sql(_STOPPED))} AS cpus_busy, {{peak}} AS peak
FROM (SELECT job, {FIGURE_COLUMNS_SQL} FROM {{runs}} WHERE {{chosen}} AND {_IS_LATEST}) AS runs
LIMIT {LARGEST_INTEGER} OFFSET 0"""
# CROSS JOIN makes SQLite look up each task's lives, and not read those of the whole cluster.
_LIVES = f"""
SELECT tasks.job, state, nodes, job_lives.mem_peak AS sampled, mem_kernel_peak AS kernel, procs_peak,
    oom_kills, cpus_used_peak, gpus, gpu_s,
    cpus_used_sum > 0.05 * cpus_used_n OR gpu_s > 0 AS works
FROM tasks CROSS JOIN {{lives}} WHERE job_lives.cluster = ? AND job_lives.job = tasks.job AND last_taken >= started
LIMIT {LARGEST_INTEGER} OFFSET 0"""

# Advice must suit an array's largest task, by every measure that advice uses. Only a task that has run its course,
# or still runs, shows what CPUs and GPUs it needs.
_RAN_ITS_COURSE = "state IN ('completed', 'timeout', 'running')"
_LARGEST_BY = (
    *(("tasks", measure, "true") for measure in ("seconds", "peak", "mem_peak", "mem_peak_task")),
    ("tasks", "seconds", "state = 'completed'"),
    ("tasks", "cpus_busy", f"{_RAN_ITS_COURSE} AND seconds >= 120"),
    *(("lives", measure, "true") for measure in ("sampled", "kernel", "procs_peak", "oom_kills")),
    *(("lives", measure, _RAN_ITS_COURSE) for measure in ("cpus_used_peak", "gpus", "gpu_s")),
)
_MEASURED = "CASE WHEN cpus_busy IS NOT NULL AND cpus > 0 AND seconds > 0 THEN seconds END"
_BY_STATE = f"""SELECT MIN(job), state, COUNT(*), SUM(CAST(task_count AS DOUBLE PRECISION)),
    SUM({_MEASURED}), SUM({_MEASURED} * cpus_busy), SUM({_MEASURED} * cpus) FROM tasks GROUP BY state"""


class StoredTask(NamedTuple):
    """Of a task's latest run."""

    id: str
    state: str
    tasks: int
    """How many tasks the record stands for."""
    start: int | None
    end: int | None


class ArraySummary(NamedTuple):
    records: int
    states: Counter[str]
    """Its tasks by state."""
    mean_cpus: tuple[float, float] | None
    """The CPUs that a task used and held, on average over the time that measured tasks ran."""
    telling: set[str]
    """The ids of the first tasks, the first that failed, one in each state, the largest, and some with findings."""


class StoredArray:
    """Each task is taken by its latest run. With `viewer`, only the runs that they may see exist."""

    def __init__(self, db: Database, cluster: str, array_id: str, viewer: Viewer | None) -> None:
        self._db = db
        self._cluster = cluster
        self._array_id = storable(array_id)
        self._viewer = viewer
        self._owner: str | None = None
        names = [storable(name) for name in (viewer.name, *viewer.accounts)] if viewer else []
        in_accounts = " OR account || '' = ?" * len(names[1:])
        self._visible = f" AND (user_name || '' = ?{in_accounts})" if viewer else ""
        self._chosen = f"cluster = ? AND array_id = ?{self._visible}"
        self._parameters = (cluster, self._array_id, *names)
        self._in_order = _IN_ORDER.format(bytewise=db.bytewise)

    def has_more_runs_than(self, number: int) -> bool:
        return bool(self._query(f"SELECT 1 FROM runs WHERE {self._chosen} LIMIT 1 OFFSET {number:d}"))

    def keep_to_latest_job(self) -> bool:
        """Leave out the tasks of another user's earlier array of this id. Return whether the latest job is an array."""
        select = f"SELECT submitted, array_id, user_name FROM runs WHERE cluster = ? AND {{}} = ?{self._visible}"
        sql = f"{select.format('array_id')} UNION ALL {select.format('job')} AND array_id IS NULL"
        for _, array_id, owner in self._db.query(f"{sql} ORDER BY 1 DESC LIMIT 1", self._parameters * 2):
            if self._owner is None and owner is not None:
                self._owner, self._parameters = owner, (*self._parameters, owner)
                self._visible += " AND user_name || '' = ?"
                self._chosen += " AND user_name || '' = ?"
            return array_id is not None
        return False

    def _query(self, sql: str, *more: object) -> list[Row]:
        return self._db.query(sql, (*self._parameters, *more))

    def summary(self, now: int, first: int, failed_states: Collection[str]) -> ArraySummary:
        """`first` is how many to name of the first tasks, of the first that failed, and of those with findings."""
        failed = ", ".join(f"'{state}'" for state in failed_states)
        with_finding = "SELECT name FROM finding_subjects WHERE cluster = ? AND kind = 'job'"
        choices = [
            f"tasks ORDER BY {self._in_order} LIMIT {first:d}",
            "tasks WHERE failed_step_state IS NOT NULL ORDER BY failed_step_state <> 'out_of_memory' LIMIT 1",
            f"tasks WHERE state IN ({failed}) ORDER BY {self._in_order} LIMIT {first:d}",
            f"tasks WHERE EXISTS ({with_finding} AND name = job) LIMIT {first:d}",
            f"lives WHERE nodes > 1 AND works AND {_RAN_ITS_COURSE} GROUP BY job ORDER BY COUNT(*) DESC LIMIT 1",
            *(f"{table} WHERE {where} AND {by} > 0 ORDER BY {by} DESC LIMIT 1" for table, by, where in _LARGEST_BY),
        ]
        peak = peak_memory_sql(self._db.greatest)
        tasks = _TASKS.format(now=f"{now:d}", runs=self._db.table("runs"), chosen=self._chosen, peak=peak)
        lives = _LIVES.format(lives=self._db.table("job_lives"))
        named = (f"SELECT job{', NULL' * 6} FROM (SELECT job FROM {choice}) AS chosen" for choice in choices)
        sql = f"WITH tasks AS ({tasks}), lives AS ({lives}) {' UNION ALL '.join([_BY_STATE, *named])}"
        rows = self._query(sql, self._cluster, self._cluster)
        states = [row for row in rows if row[1] is not None]
        seconds, used, held = (sum(row[column] or 0 for row in states) for column in (4, 5, 6))
        return ArraySummary(
            records=sum(row[2] for row in states),
            states=Counter({row[1]: int(row[3]) for row in states}),
            mean_cpus=(used / seconds, held / seconds) if seconds else None,
            telling={row[0] for row in rows},
        )

    def among(self, ids: Collection[str]) -> dict[str, StoredTask]:
        wanted, listed = self._db.one_of([storable(each) for each in ids])
        sql = "SELECT job, state, task_count, NULLIF(started, 0), ended FROM runs"
        sql += f" WHERE {self._chosen} AND job {wanted} AND {_IS_LATEST}"
        return {row[0]: StoredTask._make(row) for row in self._query(sql, listed)} if ids else {}

    def _in_states(self, states: Collection[str]) -> tuple[str, Row]:
        in_states = f"state IN ({', '.join('?' * len(states))})" if states else "true"
        source = f"FROM runs WHERE {self._chosen} AND {in_states} AND {_IS_LATEST}"
        return source, (*self._parameters, *map(storable, states))

    def count(self, states: Collection[str]) -> int:
        """Count the records in any of these states, or with none given, all."""
        source, parameters = self._in_states(states)
        return int(self._db.query(f"SELECT COUNT(*) {source}", parameters)[0][0])

    def in_order(self, states: Collection[str], most: int) -> Generator[tuple[int, str], None, None]:
        """Yield the start and id of the first `most` such tasks. Those that never started have 0, and come last."""
        source, parameters = self._in_states(states)
        sql = f"SELECT started, job {source} ORDER BY {self._in_order} LIMIT {most:d}"
        with closing(self._db.stream(sql, parameters, 10 * _KEYS_AT_ONCE)) as batches:
            for rows in batches:
                yield from rows

    def runs_of(self, ids: Collection[str]) -> list[Run]:
        """Return these tasks' runs, oldest first, without those of other jobs that have had their ids."""
        return [
            run
            for run, _ in read_runs(self._db, self._cluster, [storable(each) for each in ids])
            if (run.job is None or run.job.array_id == self._array_id)
            and self._owner in (None, run.user)
            and (self._viewer is None or self._viewer.sees(run.user, run.job.account if run.job else None))
        ]

    def all_runs(self) -> Generator[Run, None, None]:
        """Yield every run of every task, oldest first. One that only samples tell of comes with its task's last."""
        began = "CASE WHEN started > 0 THEN started ELSE submitted END"
        sql = f"SELECT job, submitted, started FROM runs WHERE {self._chosen} ORDER BY {began}, job {self._db.bytewise}"
        with closing(self._db.stream(sql, self._parameters, _KEYS_AT_ONCE)) as batches:
            for rows in batches:
                keys, runs = set(rows), self.runs_of({row[0] for row in rows})
                last = {run.id: _key(run.job) for run in runs if run.job}
                yield from (run for run in runs if (_key(run.job) if run.job else last.get(run.id)) in keys)


def _key(job: Job) -> Row:
    return job.id, job.submit or 0, job.start or 0
