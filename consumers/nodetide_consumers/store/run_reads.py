"""Reads runs, each with what was measured of it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from nodetide_consumers.model.job_ids import SCHEDULERS_WITH_SUFFIXES, first_process_of, names_of, plain_id
from nodetide_consumers.model.lives import Life, join_lives, split_unjoined, total_usage, usage_by_node
from nodetide_consumers.store.database import DAY_MS, Database, Row, storable
from nodetide_consumers.store.lives import read_lives
from nodetide_consumers.store.node_hosts import NodeHosts
from nodetide_consumers.store.run_rows import COLUMNS, job_from_row
from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job

_SOURCE = COLUMNS.index("source")
_MOST_NAMESAKES = 20
# What schedulers call a job that has no name or script of its own, which says nothing of its work.
_DEFAULT_NAMES = frozenset({"wrap", "sbatch", "interactive", "bash", "sh", "STDIN", "NONAME"})


def find_runs(db: Database, cluster: str, typed: str, *, whole_array: bool) -> list[tuple[Run, list[Life]]]:
    """Return the runs that a user may mean by an id, oldest first, and no others that have had their tasks' ids."""
    name = stored_name(db, cluster, typed)
    columns = ("display_id", "array_id", "het_id") if whole_array else ("display_id",)
    sql = " UNION ".join(f"SELECT job FROM runs WHERE cluster = ? AND {column} = ?" for column in columns)
    sql += " UNION SELECT job FROM runs WHERE cluster = ? AND job = ? AND array_id IS NULL"
    found = db.query(sql, (*(cluster, name) * len(columns), cluster, first_process_of(name)))
    runs = read_runs(db, cluster, sorted({name} | {job for (job,) in found}))
    meant = {name, first_process_of(name)}
    owners = {run.user for run, _ in runs if run.job and not meant.isdisjoint(names_of(run.job))}
    return [
        (run, lives)
        for run, lives in runs
        if (not meant.isdisjoint(names_of(run.job)) if run.job else run.id in meant or run.user in owners)
    ]


def stored_name(db: Database, cluster: str, typed: str) -> str:
    """Return an id without the server or step that the scheduler which ran such a job adds to it."""
    # Slurm's step 3.0 looks like an HTCondor job, and a cluster may have had both.
    if db.query("SELECT 1 FROM runs WHERE cluster = ? AND job = ? LIMIT 1", (cluster, typed)):
        return typed
    for scheduler in SCHEDULERS_WITH_SUFFIXES:
        if (name := plain_id(typed, scheduler)) != typed:
            select = "SELECT 1 FROM runs WHERE cluster = ? AND scheduler = ? AND {} = ?"
            sql = " UNION ALL ".join(map(select.format, ("job", "display_id", "array_id")))
            if db.query(f"{sql} LIMIT 1", (cluster, scheduler, name) * 3):
                return name
    return typed


def read_namesakes(db: Database, cluster: str, job: Job, own_ids: Collection[str]) -> list[Run]:
    """Return its owner's latest other finished runs of the same name, from the month before it started onwards."""
    if not (job.user and job.name and job.start) or job.name in _DEFAULT_NAMES:
        return []
    own, ids = db.one_of(own_ids)
    sql = (
        "SELECT job FROM runs WHERE cluster = ? AND user_name = ? AND started >= ? AND name = ? AND ended > 0"
        f" AND NOT job {own} AND (array_id IS NULL OR array_id <> ?) ORDER BY started DESC LIMIT {_MOST_NAMESAKES}"
    )
    user, name = storable(job.user), storable(job.name)
    found = db.query(sql, (cluster, user, max(1, job.start - 30 * DAY_MS), name, ids, storable(job.array_id or "")))
    runs = [run for run, _ in read_runs(db, cluster, {job_id for (job_id,) in found})]
    return [run for run in runs if run.job and run.job.end and (run.user, run.name) == (user, name)][-_MOST_NAMESAKES:]


def read_runs(db: Database, cluster: str, job_ids: Collection[str]) -> list[tuple[Run, list[Life]]]:
    """Return every run of these ids with its lives, oldest first."""
    wanted, ids = db.one_of(job_ids)
    rows: dict[str, list[Row]] = defaultdict(list)
    sql = f"SELECT {', '.join(COLUMNS)} FROM {db.table('runs')} WHERE cluster = ? AND job {wanted}"
    for row in db.query(sql, (cluster, ids)):
        rows[row[1]].append(row)
    lives = read_lives(db, cluster, job_ids)
    runs = []
    for job_id in rows.keys() | lives.keys():
        jobs = [job_from_row(row) for row in rows[job_id]]
        joined = join_lives(lives.get(job_id, ()), [(job.start or 0, job.end) for job in jobs])
        for index, (job, row) in enumerate(zip(jobs, rows[job_id], strict=True)):
            runs.append((_run(job_id, row[_SOURCE], job, joined.get(index, [])), joined.get(index, [])))
        runs += [(_run(job_id, "samples", None, group), group) for group in split_unjoined(joined.get(None, ()))]
    _add_node_names(db, cluster, [run for run, _ in runs])
    return sorted(runs, key=lambda pair: (began(pair[0]), pair[0].id))


def _add_node_names(db: Database, cluster: str, runs: list[Run]) -> None:
    unmatched = [
        (run, run.job.allocations)
        for run in runs
        if run.job and run.by_node.keys() - {held.node for held in run.job.allocations}
    ]
    hosts = NodeHosts(db, cluster, {held.node for _, allocations in unmatched for held in allocations})
    for run, allocations in unmatched:
        names = hosts.names_in(allocations)
        run.node_names = {host: node for host in run.by_node if (node := names.find(host)) and node != host}


def began(run: Run) -> int:
    if run.job is not None:
        return run.job.start or run.job.submit or 0
    return run.usage.first_taken if run.usage else 0


def _run(job_id: str, source: str, job: Job | None, lives: list[Life]) -> Run:
    by_node = usage_by_node(lives)
    return Run(
        id=job_id,
        user=(job and job.user) or _first(life.user_name for life in lives),
        name=(job and job.name) or _first(life.name for life in lives),
        source=source,
        job=job,
        usage=total_usage(by_node),
        by_node=by_node,
    )


def _first(texts: Iterable[str | None]) -> str | None:
    return next(filter(None, texts), None)
