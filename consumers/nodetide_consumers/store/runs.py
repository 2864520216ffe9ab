"""Writes `runs`: finished ones from accounting, and the others from the scheduler's snapshots."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from msgspec.structs import replace

from nodetide_consumers.model.lives import join_lives, measured_in
from nodetide_consumers.model.run_figures import MeasuredRun
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.duplicate_runs import drop_duplicate_runs
from nodetide_consumers.store.lives import read_lives
from nodetide_consumers.store.run_rows import COLUMNS, KEYS, run_row
from nodetide_schemas.scheduler import ACTIVE_STATES, FinishedRun, Job

# A job's start is not final while its nodes boot.
_NOT_STARTED = ("pending", "configuring")
_WATCHED = ("state", "cpus", "mem", "gpus", "nodes", "time_limit", "time_suspended")
_MEASURED = tuple(f"measured_{name}" for name in MeasuredRun._fields)
_REFRESH_USAGE_MS = 300_000
_START_TOLERANCE_MS = 600_000
_NOT_FINAL = ACTIVE_STATES | {"unknown"}
_JOBS_AT_ONCE = 5000
_DISPLAY_ID = COLUMNS.index("display_id")

# What a snapshot knew better than accounting does. Slurm's accounting has no GPUs or models unless the site tracks
# them, it does not say what a job held on each node, and sacct prints exit status 137 as 9.
_SAYS_CPUS = """LIKE '%"cpus":%'"""
_KEPT = {
    "allocations": f"CASE WHEN runs.allocations {_SAYS_CPUS} AND runs.node_count = excluded.node_count"
    f" AND NOT COALESCE(excluded.allocations, '') {_SAYS_CPUS} THEN runs.allocations ELSE excluded.allocations END",
    "gpus": "COALESCE(NULLIF(excluded.gpus, 0), runs.gpus, excluded.gpus)",
    "gpu_models": "COALESCE(excluded.gpu_models, runs.gpu_models)",
    "exit_code": "CASE WHEN runs.exit_code BETWEEN 128 AND 255 AND runs.exit_code % 128 = excluded.exit_code"
    " THEN runs.exit_code ELSE excluded.exit_code END",
}


def _replace(exceptions: dict[str, str]) -> str:
    changes = (f"{name} = {exceptions.get(name, f'excluded.{name}')}" for name in COLUMNS[len(KEYS) :])
    return f"ON CONFLICT ({', '.join(KEYS)}) DO UPDATE SET {', '.join(changes)}"


_CORRECTS = f"{_replace(_KEPT)} WHERE runs.source = 'snapshot' OR runs.recorded <= excluded.recorded"
_FOLLOWS = (
    f"{_replace({})} WHERE runs.source = 'snapshot'"
    " AND (runs.ended IS NULL OR excluded.ended IS NULL OR runs.state <> excluded.state)"
)


class _Stored(NamedTuple):
    key: Row
    started: int
    ended: int | None
    source: str
    state: str
    scheduler: str
    measured: Row


def write_finished(db: Database, cluster: str, runs: Iterable[FinishedRun]) -> int:
    """Store accounting's records, and return how many of the runs it had not reported before."""
    db.lock(f"runs {cluster}")
    rows: dict[Row, list[Row]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.ts):
        # A row with no end counts as running, so estimate the end if accounting gives none.
        job = run.job if run.job.end is not None else replace(run.job, end=_estimated_end(run))
        row = run_row(cluster, job, "accounting", run.ts, run.scheduler)
        rows[row[:4]].append(row)
    job_ids = {key[1] for key in rows}
    wanted, ids = db.one_of(job_ids)
    sql = f"SELECT {', '.join(KEYS)} FROM runs WHERE cluster = ? AND job {wanted} AND source = 'accounting'"
    known = db.query(sql, (cluster, ids))
    # A statement may change a row only once, so each run's records are applied in turns.
    turns = [list(filter(None, turn)) for turn in zip_longest(*rows.values())]
    if not sum(db.insert("runs", COLUMNS, turn, _CORRECTS) for turn in turns):
        return 0
    dropped = drop_duplicate_runs(db, cluster, {row[_DISPLAY_ID] or row[1] for row in turns[0]})
    reconcile_runs(db, cluster, job_ids)
    return max(0, len(rows.keys() - known) - dropped)


def _estimated_end(run: FinishedRun) -> int:
    job = run.job
    if job.start is None:
        return job.submit or run.ts
    return min(job.start + int((job.time_used or 0) * 1000), max(run.ts, job.start))


def write_listed(db: Database, cluster: str, jobs: Iterable[Job], scheduler: str, seen: int, seen_before: int) -> None:
    """Store the runs of a whole snapshot. A run that has left it without a final state ends when it was last seen."""
    db.lock(f"runs {cluster}")
    sql = (
        f"SELECT job, submitted, started, recorded, {', '.join(_WATCHED)} FROM runs WHERE cluster = ? AND ended IS NULL"
    )
    unfinished = {row[:3]: row[3:] for row in db.query(sql, (cluster,))}
    listed = {
        (storable(job.id), job.submit or 0, job.start): job
        for job in jobs
        if job.start and job.state not in _NOT_STARTED
    }
    # A scheduler keeps listing an ended job for minutes. Skip it, or each snapshot would sum its samples again.
    settled = _settled(db, cluster, {key: job.state for key, job in listed.items() if job.state not in ACTIVE_STATES})
    rows = []
    for key, job in listed.items():
        if key in settled:
            continue
        if job.state not in ACTIVE_STATES:
            rows.append(run_row(cluster, replace(job, end=job.end or max(seen, key[2])), "snapshot", seen, scheduler))
        elif key not in unfinished or _has_changed(job, unfinished[key], seen):
            rows.append(run_row(cluster, replace(job, end=None, time_used=None), "snapshot", seen, scheduler))
    db.insert("runs", COLUMNS, rows, _FOLLOWS)
    vanished = [(cluster, *key, "unknown", max(seen_before, key[2])) for key in unfinished.keys() - listed.keys()]
    db.update("runs", KEYS, ("state", "ended"), vanished)
    reconcile_runs(db, cluster, {row[1] for row in (*rows, *vanished)})


def _settled(db: Database, cluster: str, states: Mapping[Any, str]) -> set[Row]:
    """Return the keys of the runs that these final states would not change."""
    wanted, ids = db.one_of({key[0] for key in states})
    sql = f"SELECT job, submitted, started, source, state FROM runs WHERE cluster = ? AND job {wanted}"
    stored = db.query(f"{sql} AND ended IS NOT NULL", (cluster, ids))
    return {row[:3] for row in stored if row[:3] in states and (row[3] != "snapshot" or row[4] == states[row[:3]])}


def _has_changed(job: Job, stored: Row, seen: int) -> bool:
    if job.cpu_s is not None and seen - stored[0] >= _REFRESH_USAGE_MS:
        return True
    return stored[1:] != (job.state, job.cpus, job.mem, job.gpus, job.nodes, job.time_limit, job.time_suspended)


def reconcile_runs(db: Database, cluster: str, job_ids: Collection[str]) -> None:
    """Bring these jobs' runs in line with accounting and with what was measured."""
    # Under this lock, whichever of a run and its lives is stored second sees the other.
    db.lock(f"runs {cluster}")
    seen = db.query("SELECT COALESCE(MAX(jobs_seen), 0) FROM clusters WHERE cluster = ?", (cluster,))[0][0]
    ordered = sorted(job_ids)
    for start in range(0, len(ordered), _JOBS_AT_ONCE):
        runs = _read_stored(db, cluster, ordered[start : start + _JOBS_AT_ONCE])
        lives = read_lives(db, cluster, runs) if runs else {}
        updates = []
        for job, stored in runs.items():
            kept = _drop_superseded(db, stored, seen) if len(stored) > 1 else stored
            joined = join_lives(lives.get(job, ()), [(run.started, run.ended) for run in kept])
            for index, run in enumerate(kept):
                if (measured := measured_in(joined.get(index, ()))) != run.measured:
                    updates.append(run.key + measured)
        db.update("runs", KEYS, _MEASURED, updates)


def _read_stored(db: Database, cluster: str, job_ids: Collection[str]) -> dict[str, list[_Stored]]:
    wanted, ids = db.one_of(job_ids)
    sql = f"SELECT {', '.join(KEYS)}, ended, source, state, scheduler, {', '.join(_MEASURED)} FROM runs"
    runs = defaultdict(list)
    for row in db.query(f"{sql} WHERE cluster = ? AND job {wanted}", (cluster, ids)):
        runs[row[1]].append(_Stored(row[:4], row[3], row[4], row[5], row[6], row[7], row[8:]))
    return runs


def _drop_superseded(db: Database, runs: list[_Stored], seen: int) -> list[_Stored]:
    """Remove a snapshot's run if accounting has one at the same time: the two may disagree on submit or start."""
    accounted = [run for run in runs if run.source == "accounting" and run.started]
    kept = []
    for run in runs:
        if run.source == "snapshot" and any(_same_run(run, record, seen) for record in accounted):
            db.execute("DELETE FROM runs WHERE cluster = ? AND job = ? AND submitted = ? AND started = ?", run.key)
        else:
            kept.append(run)
    return kept


def _same_run(listed: _Stored, record: _Stored, seen: int) -> bool:
    if record.scheduler == "htcondor":
        # Its queue and its history agree on a start, and all the runs of a job have the same submit time.
        return listed.started == record.started
    end = record.ended or 0
    if listed.started < end and record.started < (seen if listed.ended is None else listed.ended):
        return True
    # A short run's two starts may be further apart than its length, as when a prolog comes between them.
    same_submit = listed.key[2] == record.key[2]
    near = 0 <= record.started - listed.started <= _START_TOLERANCE_MS
    return listed.started == record.started or (same_submit and near and listed.state in _NOT_FINAL)
