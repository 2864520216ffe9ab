"""Writes `runs`: finished ones from accounting, and the others from the scheduler's snapshots."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from nodetide_consumers.model.lives import join_lives, measured_in
from nodetide_consumers.model.run_figures import MeasuredRun
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.duplicate_runs import drop_duplicate_runs
from nodetide_consumers.store.lives import read_lives
from nodetide_consumers.store.run_merge import NOT_FINAL, absorb, merge_into, read_rows
from nodetide_consumers.store.run_rows import COLUMNS, KEYS, run_row
from nodetide_schemas.scheduler import ACTIVE_STATES, FinishedRun, Job

# A job's start is not final while its nodes boot.
_NOT_STARTED = ("pending", "configuring")
_WATCHED = ("state", "cpus", "mem", "gpus", "nodes", "time_limit", "time_suspended", "mail_user")
_MEASURED = tuple(f"measured_{name}" for name in MeasuredRun._fields)
_REFRESH_USAGE_MS = 300_000
_START_TOLERANCE_MS = 600_000
_JOBS_AT_ONCE = 5000
_JOBS_IN_ONE_WAIT = 500
_DISPLAY_ID, _SOURCE = COLUMNS.index("display_id"), COLUMNS.index("source")
# A poller may list a job a few times before it has read what the job holds on each node.
_LACKS_SHARES = """CASE WHEN node_count > 1 THEN allocations NOT LIKE '%"cpus":%' END"""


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
    rows = [finished_row(cluster, run) for run in runs]
    stored = read_rows(db, rows)
    if not merge_into(db, stored, rows):
        return 0
    dropped = drop_duplicate_runs(db, cluster, {name for row in rows for name in (row[1], row[_DISPLAY_ID]) if name})
    reconcile_runs(db, cluster, {row[1] for row in rows})
    known = {key for key, row in stored.items() if row[_SOURCE] == "accounting"}
    return max(0, len({row[:4] for row in rows} - known) - dropped)


def finished_row(cluster: str, run: FinishedRun) -> Row:
    # A row with no end counts as running, so estimate the end if accounting gives none.
    job = run.job if run.job.end is not None else replace(run.job, end=_estimated_end(run))
    return run_row(cluster, job, "accounting", run.ts, run.scheduler)


def _estimated_end(run: FinishedRun) -> int:
    job = run.job
    if job.start is None:
        return job.submit or run.ts
    return min(job.start + int((job.time_used or 0) * 1000), max(run.ts, job.start))


def write_listed(db: Database, cluster: str, jobs: Iterable[Job], scheduler: str, seen: int, seen_before: int) -> None:
    """Store the runs of a whole snapshot. A run that has left it without a final state ends when it was last seen."""
    db.lock(f"runs {cluster}")
    columns = ", ".join(("job, submitted, started, recorded", _LACKS_SHARES, *_WATCHED))
    stored = db.query(f"SELECT {columns} FROM runs WHERE cluster = ? AND ended IS NULL", (cluster,))
    unfinished = {row[:3]: row[3:] for row in stored}
    listed = {
        (storable(job.id), job.submit or 0, job.start): job
        for job in jobs
        if job.start and job.state not in _NOT_STARTED
    }
    # A scheduler keeps listing an ended job for minutes. Skip it, or each snapshot would sum its samples again.
    settled = _settled(db, cluster, {key: job.state for key, job in listed.items() if job.state not in ACTIVE_STATES})
    new: list[Row] = []
    changed: list[Row] = []
    refreshed = []
    for key, job in listed.items():
        if key in settled:
            continue
        before = unfinished.get(key)
        if before is None or _has_changed(job, before):
            (new if before is None else changed).append(_listed_row(cluster, job, scheduler, seen))
        elif job.cpu_s is not None and abs(seen - before[0]) >= _REFRESH_USAGE_MS:
            refreshed.append((cluster, *key, seen, job.cpu_s, job.mem_peak))
    db.update("runs", KEYS, ("recorded", "cpu_s", "mem_peak"), refreshed)
    # A new row rarely has a stored twin, so the twins are looked for only once one has turned up.
    added = db.insert("runs", COLUMNS, new, "ON CONFLICT DO NOTHING")
    changed += new if added < len(new) else []
    written = merge_into(db, read_rows(db, changed), changed)
    vanished = [(cluster, *key, "unknown", max(seen_before, key[2])) for key in unfinished.keys() - listed.keys()]
    db.update("runs", KEYS, ("state", "ended"), vanished)
    touched: list[Row] = [*(new if added else ()), *written, *vanished]
    reconcile_soon(db, cluster, {row[1] for row in touched})


def _listed_row(cluster: str, job: Job, scheduler: str, seen: int) -> Row:
    if job.state not in ACTIVE_STATES:
        job = replace(job, end=job.end or max(seen, job.start or 0))
    else:
        job = replace(job, end=None, time_used=None)
    return run_row(cluster, job, "snapshot", seen, scheduler)


def _settled(db: Database, cluster: str, states: Mapping[Any, str]) -> set[Row]:
    """Return the keys of the runs that these final states would not change."""
    wanted, ids = db.one_of({key[0] for key in states})
    sql = f"SELECT job, submitted, started, source, state FROM runs WHERE cluster = ? AND job {wanted}"
    stored = db.query(f"{sql} AND ended IS NOT NULL", (cluster, ids))
    return {row[:3] for row in stored if row[:3] in states and (row[3] != "snapshot" or row[4] == states[row[:3]])}


def _has_changed(job: Job, stored: Row) -> bool:
    watched = (job.state, job.cpus, job.mem, job.gpus, job.nodes, job.time_limit, job.time_suspended, job.mail_user)
    if stored[1] and job.allocations and job.allocations[0].cpus:
        return True
    if stored[2:] == watched:
        return False
    if job.state == "completing":
        return bool(stored[2] != job.state)
    return any(now is not None and now != before for now, before in zip(watched, stored[2:], strict=True))


def reconcile_soon(db: Database, cluster: str, job_ids: Collection[str]) -> None:
    """Reconcile a few jobs now, and leave the rest to the next roll-up, since sinks wait for the lock meanwhile."""
    ordered = sorted(job_ids)
    reconcile_runs(db, cluster, ordered[:_JOBS_IN_ONE_WAIT])
    if later := [(cluster, job) for job in ordered[_JOBS_IN_ONE_WAIT:]]:
        db.insert("pending_runs", ("cluster", "job"), later, "ON CONFLICT (cluster, job) DO NOTHING")


def has_pending_runs(db: Database, cluster: str) -> bool:
    with db.snapshot():
        return bool(db.query("SELECT 1 FROM pending_runs WHERE cluster = ? LIMIT 1", (cluster,)))


def reconcile_pending(db: Database, cluster: str) -> None:
    """Reconcile some of the jobs that were left for later."""
    db.lock(f"runs {cluster}")
    sql = "SELECT job FROM pending_runs WHERE cluster = ? ORDER BY job LIMIT ?"
    job_ids = [job for (job,) in db.query(sql, (cluster, _JOBS_IN_ONE_WAIT))]
    listed, ids = db.one_of(job_ids)
    db.execute(f"DELETE FROM pending_runs WHERE cluster = ? AND job {listed}", (cluster, ids))
    reconcile_runs(db, cluster, job_ids)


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
    kept, superseded = [], []
    for run in runs:
        same = (record for record in accounted if run.source == "snapshot" and _same_run(run, record, seen))
        if record := min(same, key=lambda record: abs(record.started - run.started), default=None):
            superseded.append((run.key, record.key))
        else:
            kept.append(run)
    absorb(db, superseded)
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
    return listed.started == record.started or (same_submit and near and listed.state in NOT_FINAL)
