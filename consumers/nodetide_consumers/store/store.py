"""One cluster's history in one database."""

import threading
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from nodetide_consumers.store import findings, imports, positions, retention, rollups, runs, series, snapshots
from nodetide_consumers.store.database import LARGEST_INTEGER, RAW_TABLES, Database, Removed, Row, storable
from nodetide_consumers.store.forget import forget
from nodetide_consumers.store.forgetting import Forgotten
from nodetide_consumers.store.imports import Import
from nodetide_consumers.store.insides import read_insides
from nodetide_consumers.store.migrate import current_version, migrate, prepare_reading, read_identity, write_transaction
from nodetide_consumers.store.placement import may_have_waited, place_in_time
from nodetide_consumers.store.positions import Positions, Progress, StoreDeleted, StoreWentBack
from nodetide_consumers.store.retention_clock import RetentionClock, TrustedTime
from nodetide_consumers.store.run_reads import began, find_runs, read_namesakes, read_runs, stored_name
from nodetide_consumers.store.samples import Written, write_samples
from nodetide_runtime.transport import Partition
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import History, Run
from nodetide_schemas.inside import InsideSummary
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot

DEFAULT_POINTS = 300
_HOUR_MS = 3_600_000
_LATEST_TIME = 2**48


class Store:
    """Any thread may call it, one at a time. Times are Unix milliseconds.

    Each write is durable when it returns, and doing it again changes nothing. A call raises StoreUnavailable while the
    database is away, and a later call connects again. A write raises NodetideError, and changes nothing, once a
    newer release has upgraded the tables. A write that is given `progress` moves the store's positions with its rows.
    """

    def __init__(self, db: Database, cluster: str, *, read_only: bool) -> None:
        self.cluster = cluster
        self.archived_steps: series.ArchivedSteps | None = None
        self._db = db
        self._lock = threading.RLock()
        self._retention_clock = RetentionClock(cluster)
        if read_only:
            with db.snapshot():
                identity = prepare_reading(db)
        else:
            identity = migrate(db)
        self._is_older = identity.version < current_version()
        self.id = identity.id
        """Tells this store from every other."""
        self._created = identity.created
        if not read_only:
            with self._writing():
                # Naming the key makes this fail, and so a sink wait, until a restore has got as far as the keys.
                db.insert("clusters", ("cluster",), [(cluster,)], "ON CONFLICT (cluster) DO NOTHING")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def interrupt(self) -> None:
        """Make the query that another thread is running raise StoreUnavailable. Between queries, it does nothing."""
        self._db.interrupt()

    @contextmanager
    def _writing(self, progress: Progress | None = None) -> Iterator[Database]:
        with self._lock, write_transaction(self._db):
            if progress is not None:
                positions.advance(self._db, self.cluster, progress)
            yield self._db

    @contextmanager
    def reading(self) -> Iterator[Database]:
        """Read one consistent state with several queries. No other method may be called meanwhile."""
        with self._lock, self._db.snapshot():
            if self._is_older:  # a sink may upgrade the tables at any time
                self._is_older = prepare_reading(self._db).version < current_version()
            yield self._db

    def positions(self) -> Positions:
        """Return how far sinks have got. Raise StoreWentBack if this is no longer the store that was opened."""
        with self._lock, self._db.snapshot():
            identity = read_identity(self._db)
            if identity is None:
                raise StoreDeleted("the store has been deleted")
            if (identity.id, identity.version) != (self.id, current_version()):
                raise StoreWentBack("another store, or a backup from before an upgrade, has taken the store's place")
            return positions.read_positions(self._db, self.cluster)

    def follow_topics(self, topic_ids: Mapping[str, str], inherited: Mapping[Partition, int]) -> Positions:
        """Forget the positions in topics that have been made anew, and return them."""
        with self._writing() as db:
            return positions.follow_topics(db, self.cluster, topic_ids, inherited)

    def advance(self, progress: Progress) -> None:
        """Move past messages that gave no rows."""
        with self._writing(progress):
            pass

    def write_samples(self, samples: Iterable[tuple[Sample, int]], progress: Progress | None = None) -> Written:
        """Store samples, each given with the time at which the broker appended it."""
        placed = [(sample, place_in_time(sample, appended)) for sample, appended in samples]
        if not placed:
            return Written()
        with self._lock:
            own_times = [sample.ts for sample, taken in placed if may_have_waited(sample, taken)]
            self._db.make_room(RAW_TABLES, [taken for _, taken in placed] + own_times)
            with self._writing(progress) as db:
                if forgotten := Forgotten.read(db, self.cluster):
                    placed = [(forgotten.sample(sample), taken) for sample, taken in placed]
                return write_samples(db, self.cluster, placed, self._created)

    def write_snapshot(self, snapshot: Snapshot, taken: int, progress: Progress | None = None) -> None:
        with self._writing(progress) as db:
            snapshots.write_snapshot(db, self.cluster, Forgotten.read(db, self.cluster).snapshot(snapshot), taken)

    def write_runs(self, finished: Iterable[FinishedRun], progress: Progress | None = None) -> int:
        """Store finished runs, and return how many are new. Of two records of a run, that with the later `ts` wins."""
        with self._writing(progress) as db:
            return runs.write_finished(db, self.cluster, Forgotten.read(db, self.cluster).runs(finished))

    def begin_import(self, file: str) -> int:
        """Return the number under which a file's runs are written, and can be taken back."""
        with self._writing() as db:
            return imports.begin_import(db, self.cluster, file)

    def write_imported(self, number: int, finished: Sequence[FinishedRun]) -> int:
        with self._writing() as db:
            return imports.write_imported(db, self.cluster, number, Forgotten.read(db, self.cluster).runs(finished))

    def imports(self) -> list[Import]:
        with self.reading() as db:
            return imports.read_imports(db, self.cluster)

    def undo_import(self, number: int) -> Import:
        """Put back what an import changed, a batch at a time. If that is interrupted, a second call finishes it."""
        undone, more = imports.check_can_undo(self.imports(), number), True
        while more:
            with self._writing() as db:
                more = imports.undo_last_batch(db, self.cluster, number)
        return undone

    def write_findings(self, found: Iterable[Finding], progress: Progress | None = None) -> None:
        with self._writing(progress) as db:
            forgotten = Forgotten.read(db, self.cluster)
            findings.write_findings(db, self.cluster, (each for each in found if not forgotten.is_named_in(each)))

    def forget(self, user: str) -> tuple[str, Counter[str]]:
        """Put a person's usage under an alias, for good. Return that, and how many rows of each table changed."""
        with self._lock:
            return forget(self._db, self.cluster, storable(user))

    def roll_up(self, before: int = LARGEST_INTEGER) -> bool:
        """Add pending samples to the roll-ups and to the runs' measured columns. Return whether more are due."""
        with self._lock:
            return rollups.roll_up(self._db, self.cluster, before)

    def expire(self, raw_before: int, rollups_before: int) -> Removed:
        """Remove some of the samples and roll-ups from before these times."""
        with self._lock:
            return retention.expire(self._db, self.cluster, raw_before, rollups_before)

    def timeline(self, host_time: int) -> TrustedTime | None:
        """Return the time that retention may trust, or None while there is no second clock to check this one by."""
        with self.reading() as db:
            return self._retention_clock.read(db, host_time)

    def save_timeline(self) -> None:
        with self._writing() as db:
            self._retention_clock.save(db)

    def note_upkeep_error(self, error: str | None) -> None:
        """Record why roll-ups or retention fail, or that they work."""
        if error != self.upkeep_error():
            with self._writing() as db:
                db.execute("UPDATE clusters SET upkeep_error = ? WHERE cluster = ?", (error, self.cluster))

    def upkeep_error(self) -> str | None:
        sql = f"SELECT upkeep_error FROM {self.table('clusters')} WHERE cluster = ?"
        return next((error for (error,) in self.query(sql, (self.cluster,))), None)

    def raw_since(self) -> int:
        """Return the time before which retention has removed samples."""
        with self.reading() as db:
            return series.raw_since(db, self.cluster)

    def pending_rows(self) -> int:
        """Return how many raw rows are not yet rolled up."""
        sql = "SELECT COALESCE(SUM(row_count), 0) FROM pending_batches WHERE cluster = ?"
        return int(self.query(sql, (self.cluster,))[0][0])

    def node_history(
        self,
        node: str,
        since: int | None = None,
        until: int | None = None,
        points: int = DEFAULT_POINTS,
        *,
        scheduled_as: str | None = None,
    ) -> History:
        """Return at most `points` steps, by default over the last hour. An unknown node has no values.

        `node` is the agent's name for it, and `scheduled_as` the scheduler's, where that differs.
        """
        names = storable(node), storable(scheduled_as or node)
        with self.reading() as db:
            return series.node_history(db, self.cluster, *names, *_period(since, until), points, self.archived_steps)

    def user_history(
        self, user: str, since: int | None = None, until: int | None = None, points: int = DEFAULT_POINTS
    ) -> History:
        with self.reading() as db:
            return series.user_history(db, self.cluster, storable(user), *_period(since, until), points, now_ms())

    def job_history(
        self, job: str, since: int | None = None, until: int | None = None, points: int = DEFAULT_POINTS
    ) -> History:
        """Return one run of an id or display id: the latest that was sampled within the period, or at all."""
        with self.reading() as db:
            for run, lives in reversed(find_runs(db, self.cluster, storable(job), whole_array=False)):
                if run.usage and run.usage.last_taken >= (since or 0) and (until is None or began(run) <= until):
                    return series.job_history(db, self.cluster, run, lives, since, until, points, self.archived_steps)
        return History(step=0, times=[], values={})

    def job_runs(self, job: str, *, whole_array: bool = True) -> list[Run]:
        """Return every run of an id, a display id, an array or a heterogeneous job, oldest first."""
        with self.reading() as db:
            return [run for run, _ in find_runs(db, self.cluster, storable(job), whole_array=whole_array)]

    def job_insides(self, runs: Collection[Run]) -> dict[str, dict[str, InsideSummary]]:
        """Return what was seen inside these runs, each of another job id, by id and then by node."""
        wanted = {(run.id, began(run)) for run in runs}
        with self.reading() as db:
            found = read_runs(db, self.cluster, {run.id for run in runs})
            return {
                run.id: read_insides(db, self.cluster, lives) for run, lives in found if (run.id, began(run)) in wanted
            }

    def plain_job_id(self, typed: str) -> str:
        with self.reading() as db:
            return stored_name(db, self.cluster, storable(typed))

    def namesakes(self, job: Job, own_ids: Collection[str]) -> list[Run]:
        with self.reading() as db:
            return read_namesakes(db, self.cluster, job, [storable(each) for each in own_ids])

    def findings(
        self,
        *,
        jobs: Collection[str] | None = None,
        nodes: Collection[str] | None = None,
        finding_id: str | None = None,
        user: str | None = None,
        since: int | None = None,
        until: int | None = None,
        open_only: bool = False,
        limit: int | None = 1000,
    ) -> list[Finding]:
        """Return the findings that meet every condition given and were open within the period, newest first."""
        subjects = {kind: names for kind, names in (("job", jobs), ("node", nodes)) if names is not None}
        with self.reading() as db:
            return findings.read_findings(db, self.cluster, subjects, finding_id, user, since, until, open_only, limit)

    def open_findings(self) -> list[Finding]:
        return self.findings(open_only=True, limit=None)

    def newest_run_end(self) -> int | None:
        """Return when the latest run from accounting ended."""
        sql = "SELECT ended FROM runs WHERE cluster = ? AND source = 'accounting' ORDER BY ended DESC LIMIT 1"
        return next((ended for (ended,) in self.query(sql, (self.cluster,))), None)

    def jobs_seen(self) -> int | None:
        """Return when the scheduler last listed its jobs. Unfinished runs are known to have run until then."""
        with self.reading() as db:
            return snapshots.last_seen(db, self.cluster, "jobs") or None

    def columns(self, table: str) -> dict[str, str]:
        """Return a table's columns with their types: text, integer, bigint, double precision or boolean."""
        with self.reading() as db:
            return db.columns(table)

    def table(self, name: str) -> str:
        """Return what follows FROM in a query that uses columns which an older store may lack."""
        with self.reading() as db:
            return db.table(name)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a SELECT on the documented tables, with `?` for each parameter."""
        with self.reading() as db:
            return db.query(sql, parameters)

    def stream(self, sql: str, parameters: Sequence[Any] = (), size: int = 50_000) -> Generator[list[Row], None, None]:
        """Yield a SELECT's rows, `size` at a time. The store can do nothing else until the last is read."""
        with self.reading() as db:
            yield from db.stream(sql, parameters, size)


def _period(since: int | None, until: int | None) -> tuple[int, int]:
    until = now_ms() if until is None else min(max(0, until), _LATEST_TIME)
    return min(max(0, until - _HOUR_MS if since is None else since), until), until
