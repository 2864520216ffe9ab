"""Reads runs, each with what was measured of it."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from nodetide_consumers.model.job_ids import first_process_of
from nodetide_consumers.model.lives import Life, join_lives, split_unjoined, total_usage, usage_by_node
from nodetide_consumers.store.database import Database, Row
from nodetide_consumers.store.lives import read_lives
from nodetide_consumers.store.node_hosts import NodeHosts
from nodetide_consumers.store.run_rows import COLUMNS, job_from_row
from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job

_SOURCE = COLUMNS.index("source")


def resolve_job(db: Database, cluster: str, name: str, *, whole_array: bool) -> list[str]:
    """Return the canonical ids that a user may mean by `name`."""
    columns = ("display_id", "array_id", "het_id") if whole_array else ("display_id",)
    sql = " UNION ".join(f"SELECT job FROM runs WHERE cluster = ? AND {column} = ?" for column in columns)
    sql += " UNION SELECT job FROM runs WHERE cluster = ? AND job = ? AND array_id IS NULL"
    found = db.query(sql, (*(cluster, name) * len(columns), cluster, first_process_of(name)))
    return sorted({name} | {job for (job,) in found})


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
