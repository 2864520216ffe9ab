"""Lists stored runs, the latest or the most wasteful first."""

import heapq
import itertools
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from nodetide_consumers.model.job_totals import listed_run
from nodetide_consumers.model.timing import not_in_the_future
from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.reports.calendar import END_OF_TIME, Period, parse_period
from nodetide_consumers.reports.choices import sorted_column, states_in
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, Database, Row
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_consumers.store.run_keys import waste_keys
from nodetide_consumers.store.run_reads import read_runs
from nodetide_consumers.store.snapshots import last_seen
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.past import ListedRun
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import ACTIVE_STATES, END_STATES
from nodetide_schemas.settings.report import ReportSettings

_WASTE_KEYS = {"wasted_core_hours": "cpu_waste", "wasted_gpu_hours": "gpu_waste"}
_RUNS_AT_ONCE = 500
_MOST_FETCHED_AT_ONCE = 20_000


@dataclass(frozen=True, kw_only=True)
class RunsRequest:
    """A list as the command and the API are asked for it. Times are text, as `parse_time` reads it."""

    user: str | None = None
    account: str | None = None
    queue: str | None = None
    node: str | None = None
    name: str | None = None
    state: Sequence[str] = ()
    since: str | None = None
    until: str | None = None
    timezone: str | None = None
    sort: str | None = None

    @property
    def order(self) -> str:
        """The field whose highest values come first."""
        field = sorted_column(self.sort or "end")
        if field not in ("end", *_WASTE_KEYS):
            raise NodetideError(f"cannot sort runs by {self.sort!r}: choose from end, waste and gpu_waste")
        return field


def list_runs(
    store: Store,
    request: RunsRequest,
    settings: ReportSettings,
    limit: int | None = None,
    offset: int = 0,
    viewer: Viewer | None = None,
) -> Generator[ListedRun, None, None]:
    """Yield the runs that ran in the period, or ended in it without starting. The store can do nothing meanwhile."""
    period = parse_period(request.since, request.until, find_zone(request.timezone or settings.timezone))
    order = request.order
    states = states_in(request.state, (*sorted(ACTIVE_STATES), *END_STATES, "finished", "pending"))
    if "finished" in states:
        states += END_STATES
    if "pending" in states:
        raise NodetideError("a job that waits has no run yet: `nodetide top jobs --state pending` lists those")
    choice = RunChoice(
        request.user, request.account, request.queue, None, request.node, request.name, states, (), viewer
    )
    end = None if limit is None else offset + limit
    with store.reading() as db, ExitStack() as stack:
        # An unfinished run is known to have run until the scheduler last listed it.
        seen = not_in_the_future(last_seen(db, store.cluster, "jobs"), now_ms())
        *few, most = _selects(db, store.cluster, choice, period, order, seen, end)
        parts: list[Iterable[Row]] = [db.query(*select) for select in few]
        if end is not None and end <= _MOST_FETCHED_AT_ONCE:
            parts.append(db.query(*most))
        else:
            batches = stack.enter_context(closing(db.stream(*most, _MOST_FETCHED_AT_ONCE)))
            parts.append(itertools.chain.from_iterable(batches))
        keys = (row[2:] for row in itertools.islice(heapq.merge(*parts, reverse=True), offset, end))
        while batch := list(itertools.islice(keys, _RUNS_AT_ONCE)):
            found = read_runs(db, store.cluster, {job for job, _, _ in batch})
            by_key = {(run.id, run.job.submit or 0, run.job.start or 0): run for run, _ in found if run.job}
            yield from (listed_run(by_key[key], seen) for key in batch)


def _selects(
    db: Database, cluster: str, choice: RunChoice, period: Period, order: str, seen: int, most: int | None
) -> list[tuple[str, Row]]:
    """Return queries for the two sort keys and the key of each run, in order. Only the last may give very many."""
    since, until = period
    where, parameters = choice.where(db, cluster)

    def select(condition: str, stopped: str, time: str, *, sorts_after: bool) -> tuple[str, Row]:
        first = time if order == "end" else waste_keys(stopped)[_WASTE_KEYS[order]]
        chosen = (
            f"SELECT {first} AS first_key, {time} AS second_key, job, submitted, started FROM {db.table('runs')}"
            f" WHERE {where} AND {condition}"
        )
        # Without MATERIALIZED, PostgreSQL may walk a whole index in order, in the hope that matches come soon.
        sql = f"WITH chosen AS {'' if sorts_after else 'NOT '}MATERIALIZED ({chosen}) SELECT * FROM chosen"
        sql += f" ORDER BY first_key DESC, second_key DESC, job {db.bytewise} DESC, submitted DESC, started DESC"
        return sql if most is None else f"{sql} LIMIT {most:d}", parameters

    unfinished = f"ended IS NULL AND started < {until:d} AND {since:d} <= {max(seen, now_ms()):d}"
    # A run that was under way as the period ended is either among those that ended within a day, or a long one.
    long = f"ended - started > {DAY_MS} AND started > 0 AND started < {until:d} AND ended >= {until + DAY_MS:d}"
    finished = "ended IS NOT NULL" + (f" AND ended >= {since:d}" if since else "")
    if until < END_OF_TIME:
        finished += f" AND ended < {until + DAY_MS:d} AND (ended < {until:d} OR started BETWEEN 1 AND {until - 1:d})"
    return [
        select(unfinished, f"{db.greatest}(started, {seen:d})", f"started + {END_OF_TIME}", sorts_after=True),
        *([select(long, "ended", "ended", sorts_after=True)] if until < END_OF_TIME else []),
        select(finished, "ended", "ended", sorts_after=choice.node is not None),
    ]
