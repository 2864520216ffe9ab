"""Reads a node, user or job over time, from raw rows or roll-ups, in a bounded number of steps."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from nodetide_consumers.model.arithmetic import storable_total
from nodetide_consumers.model.lives import Life
from nodetide_consumers.model.measures import MEASURES
from nodetide_consumers.model.timing import not_in_the_future
from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import DAY_MS, Database, Row
from nodetide_consumers.store.extras import MOST_SAMPLES, mean_extras, read_extras
from nodetide_consumers.store.run_keys import OWNER
from nodetide_consumers.store.snapshots import SOURCES, USER_COLUMNS, last_seen, read_gaps
from nodetide_schemas.history import Columns, History, Run
from nodetide_schemas.record import now_ms

MAX_POINTS = 2000
MAX_NODES_SHOWN = 64

# Each step from five minutes up is a whole number of roll-ups.
_STEPS_S = (1, 2, 5, 10, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MAX_RAW_ROWS = 150_000
_MAX_CELLS = 50_000
_LONGEST_ARCHIVED_MS = 14 * DAY_MS
_SETTLING_MS = 15_000
_USER_RATES = {measure.user: measure.name for measure in MEASURES if measure.user}


class Steps(NamedTuple):
    """Equal steps that cover a period. They begin at multiples of their length, so a plot holds still over time."""

    first: int
    length: int
    number: int

    @classmethod
    def covering(cls, since: int, until: int, points: int, shortest_ms: float) -> "Steps":
        until = max(until, since)
        needed = max(shortest_ms, (until - since + 1) / (min(max(points, 2), MAX_POINTS) - 1))
        length = next((s * 1000 for s in _STEPS_S if s * 1000 >= needed), math.ceil(needed / DAY_MS) * DAY_MS)
        return cls(since // length * length, length, until // length - since // length + 1)

    @property
    def end(self) -> int:
        return self.first + self.length * self.number

    def history(self, values: Columns, by_node: dict[str, Columns] | None = None, omitted: int = 0) -> History:
        times = list(range(self.first, self.end, self.length))
        return History(
            step=self.length / 1000, times=times, values=values, by_node=by_node or {}, nodes_omitted=omitted
        )

    def blank(self) -> list[float | None]:
        return [None] * self.number


Wanted = Mapping[str, Sequence[str] | Sequence[int]]
"""By column, the values that a row may have."""


class ArchivedSteps(Protocol):
    """Reads from the archive what these functions read from SQL. It gives no rows if the archive is away."""

    def read_steps(self, kind: str, wanted: Wanted, aggregates: Sequence[m.Aggregate], steps: Steps) -> list[Row]: ...

    def read_extras(self, node: str, since: int, until: int, every: int) -> list[Row]: ...


class _Subject(NamedTuple):
    """Whose samples a plot shows, in SQL and for the archive."""

    kind: str
    where: str
    parameters: Row
    wanted: Wanted
    aggregates: list[m.Aggregate]


def node_history(
    db: Database,
    cluster: str,
    node: str,
    scheduled_as: str,
    since: int,
    until: int,
    points: int,
    archive: ArchivedSteps | None,
) -> History:
    sql = "SELECT MAX(interval_s) FROM agent_epochs WHERE cluster = ? AND node = ? AND last_taken >= ?"
    interval_ms = (db.query(sql, (cluster, node, since))[0][0] or 0) * 1000
    subject = _Subject("node", "node = ?", (node,), {"node": [node]}, m.NODE_AGGREGATES)
    steps, rows = _finest_steps(db, cluster, subject, (since, until), points, interval_ms, archive)
    values = columns_by_step(rows, m.NODE_AGGREGATES, steps)
    allocated = ("available", "cpus_alloc", "mem_alloc", "gpus_alloc")
    scheduled = scheduler_values(db, cluster, "node_states", "node", scheduled_as, allocated, steps)
    history = steps.history(values | scheduled)
    every = max(
        1, min(int((until - since) / (interval_ms or 10_000) / MOST_SAMPLES), steps.length // int(interval_ms + 1))
    )
    expired = min(raw_since(db, cluster), steps.end) if archive and steps.length < m.ROLLUP_MS else 0
    extras = read_extras(db, cluster, node, max(steps.first, expired), steps.end, every)
    if archive and steps.first < expired:
        extras += archive.read_extras(node, steps.first, expired, every)
    history.extra = mean_extras(extras, *steps)
    return history


def job_history(
    db: Database,
    cluster: str,
    run: Run,
    lives: Sequence[Life],
    since: int | None,
    until: int | None,
    points: int,
    archive: ArchivedSteps | None,
) -> History:
    """Return the history of one run, given its lives."""
    first, last = min(life.first_taken for life in lives), max(life.last_taken for life in lives)
    since, until = max(first, since or 0), last if until is None else min(last, until)
    nodes = len({life.node for life in lives})
    # A shorter step would leave some nodes out of each sum.
    interval_ms = max(life.interval_s for life in lives) * 1000
    too_many_rows = nodes * (until - since) / interval_ms > _MAX_RAW_ROWS
    shortest, points = max(interval_ms, m.ROLLUP_MS * too_many_rows), min(points, max(30, _MAX_CELLS // nodes))
    job, starts = lives[0].job, sorted({life.since for life in lives})
    where = f"job = ? AND since IN ({', '.join(map(str, starts))})"
    wanted: dict[str, Sequence[str] | Sequence[int]] = {"job": [job], "since": starts}
    subject = _Subject("job", where, (job,), wanted | {"node": [life.node for life in lives]}, m.JOB_AGGREGATES)
    steps, found = _finest_steps(
        db, cluster, subject, (since, until), points, shortest, None if too_many_rows else archive
    )
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in found:
        rows[row[0]].append(row)
    by_node = {node: columns_by_step(rows[node], m.JOB_AGGREGATES, steps) for node in sorted(rows)}
    if not (run.job and run.job.gpus):
        _drop_idle_gpus(by_node.values())
    values: Columns = {
        name: [
            storable_total(step)
            for step in zip(*(node[name] for node in by_node.values() if name in node), strict=True)
        ]
        for name in sorted({name for columns in by_node.values() for name in columns})
    }
    reported: list[float | None] = steps.blank()
    for node_rows in rows.values():
        for row in node_rows:
            reported[row[1]] = (reported[row[1]] or 0) + 1
    shown = _telling_nodes(by_node)
    return steps.history(values | {"nodes": reported} if rows else {}, shown, len(by_node) - len(shown))


def user_history(db: Database, cluster: str, user: str, since: int, until: int, points: int, now: int) -> History:
    # A sample counts in the minute that it was taken in, so a step that is shorter than the interval would zigzag.
    sql = "SELECT MAX(interval_s) FROM agent_epochs WHERE cluster = ? AND last_taken >= ?"
    interval_ms = (db.query(sql, (cluster, since))[0][0] or 0) * 1000
    steps = Steps.covering(since, until, points, max(m.USER_ROLLUP_MS, interval_ms))
    # A minute counts once all nodes have had time to report on it. Before that its total would be too low.
    settled = min(steps.end, (now - _SETTLING_MS) // m.USER_ROLLUP_MS * m.USER_ROLLUP_MS)
    index, period = _step_index(steps), f"taken >= {steps.first} AND taken < {settled}"
    sql = "SELECT MIN(batch), MIN(first_taken) FROM pending_batches WHERE cluster = ?"
    first_batch, oldest_pending = db.query(sql, (cluster,))[0]
    # Job samples have no index by user, so the pending ones are found by their batch alone.
    pending = f"batch >= {first_batch} AND {m.PENDING} AND taken >= {oldest_pending}" if first_batch else "false"
    rows = db.query(
        f"SELECT step, {m.merged(m.USER_AGGREGATES)} FROM ("
        f"SELECT {index} AS step, {m.names(m.USER_AGGREGATES)} FROM {db.table('user_rollups')}"
        f" WHERE cluster = ? AND user_name = ? AND {period}"
        f" UNION ALL SELECT {index}, {m.of_raw(m.USER_AGGREGATES)} FROM {db.table('job_samples')}"
        f" WHERE {pending} AND cluster || '' = ? AND {OWNER} = ? AND {m.counts_for_owner(db, cluster)}"
        f" AND {period} GROUP BY 1"
        ") AS parts GROUP BY step",
        (cluster, user) * 2,
    )
    values: Columns = defaultdict(steps.blank)
    for step, *amounts in rows:
        seconds = min(steps.length, settled - steps.first - step * steps.length) / 1000
        for aggregate, amount in zip(m.USER_AGGREGATES, amounts, strict=True):
            if amount is not None:
                values[_USER_RATES[aggregate.column]][step] = amount / seconds
    allocated = scheduler_values(
        db, cluster, "user_allocations", "user_name", user, USER_COLUMNS, steps, no_row_is_zero=True
    )
    if not any(allocated.get("gpus_alloc", ())):
        _drop_idle_gpus([values])
    return steps.history(dict(values) | allocated)


def _drop_idle_gpus(histories: Collection[Columns]) -> None:
    """Every job on a node with GPUs is stored with its use of them. One that holds none needs no plot of zeros."""
    if not any(any(columns.get("gpus_used", ())) or "gpu_mem" in columns for columns in histories):
        for columns in histories:
            columns.pop("gpus_used", None)


def raw_since(db: Database, cluster: str) -> int:
    """Return the time before which retention has removed samples."""
    return next(
        (since or 0 for (since,) in db.query("SELECT raw_since FROM clusters WHERE cluster = ?", (cluster,))), 0
    )


def _finest_steps(
    db: Database,
    cluster: str,
    subject: _Subject,
    period: tuple[int, int],
    points: int,
    shortest_ms: float,
    archive: ArchivedSteps | None,
) -> tuple[Steps, list[Row]]:
    """Where samples have expired, take them from the archive if it has them all, and otherwise take the roll-ups."""

    def from_sql(steps: Steps) -> list[Row]:
        return read_steps(db, cluster, subject.kind, subject.where, subject.parameters, subject.aggregates, steps)

    fine, kept_since = Steps.covering(*period, points, shortest_ms), raw_since(db, cluster)
    if period[0] >= kept_since:
        return fine, from_sql(fine)
    coarse = Steps.covering(*period, points, max(shortest_ms, m.ROLLUP_MS))
    rolled_up = from_sql(coarse)
    if not archive or (fine.length >= m.ROLLUP_MS and (rolled_up or period[1] - period[0] > _LONGEST_ARCHIVED_MS)):
        return coarse, rolled_up
    expired = fine._replace(number=min(fine.number, -((fine.first - kept_since) // fine.length)))
    rows = archive.read_steps(subject.kind, subject.wanted, subject.aggregates, expired)
    kept = Steps(expired.end, fine.length, fine.number - expired.number)
    rows += [(node, step + expired.number, *values) for node, step, *values in from_sql(kept)]
    # The first and the last roll-up may have their samples outside the period.
    needed = {row[:2] for row in rolled_up if 0 < row[1] < coarse.number - 1}
    for node, step, *_ in rows:
        for moment in (fine.first + step * fine.length, fine.first + (step + 1) * fine.length - 1):
            needed.discard((node, (moment - coarse.first) // coarse.length))
    return (fine, rows) if rows and not needed else (coarse, rolled_up)


def _step_index(steps: Steps) -> str:
    return f"(taken - {steps.first}) / {steps.length}"


def read_steps(
    db: Database, cluster: str, kind: str, where: str, parameters: Row, aggregates: list[m.Aggregate], steps: Steps
) -> list[Row]:
    """Return the node, the step's index and the aggregates, for each node and step that has samples."""
    where = f"cluster = ? AND {where} AND taken >= ? AND taken < ?"
    samples, rollups = db.table(f"{kind}_samples"), db.table(f"{kind}_rollups")
    raw = f"SELECT node, {_step_index(steps)} AS step, {m.of_raw(aggregates)} FROM {samples} WHERE {where}"
    whole = (cluster, *parameters, steps.first, steps.end)
    if steps.length < m.ROLLUP_MS:
        return db.query(f"{raw} GROUP BY 1, 2", whole)
    sql = "SELECT COALESCE(MIN(first_taken), ?) FROM pending_batches WHERE cluster = ?"
    oldest_pending = db.query(sql, (steps.end, cluster))[0][0]
    return db.query(
        f"SELECT node, step, {m.merged(aggregates)} FROM ({raw} AND {m.PENDING} GROUP BY 1, 2"
        f" UNION ALL SELECT node, {_step_index(steps)}, {m.names(aggregates)} FROM {rollups} WHERE {where}"
        ") AS parts GROUP BY 1, 2",
        (cluster, *parameters, max(steps.first, oldest_pending), steps.end, *whole),
    )


def columns_by_step(rows: Sequence[Row], aggregates: list[m.Aggregate], steps: Steps) -> Columns:
    columns: Columns = {}
    for position, aggregate in enumerate(aggregates, 2):
        if aggregate.column == "samples" or aggregate.column.endswith("_n"):
            continue
        is_mean = aggregate.column.endswith("_sum")  # its count comes next
        values = steps.blank()
        for row in rows:
            if (value := row[position]) is not None:
                values[row[1]] = value / row[position + 1] if is_mean else value
        if values.count(None) < steps.number:
            columns[aggregate.column.removesuffix("_sum")] = values
    return columns


def scheduler_values(
    db: Database,
    cluster: str,
    table: str,
    key: str,
    name: str,
    columns: Sequence[str],
    steps: Steps,
    *,
    no_row_is_zero: bool = False,
) -> Columns:
    """Return each column's mean over the part of each step for which the scheduler gave it.

    A user with no jobs has no row. That time counts as zero, as it does in the mean of what the user used, unless the
    poller was away.
    """
    source = SOURCES[table]
    seen = not_in_the_future(last_seen(db, cluster, source), now_ms())
    rows = db.query(
        f"SELECT since, until, {', '.join(columns)} FROM {table}"
        f" WHERE cluster = ? AND {key} = ? AND since < ? AND COALESCE(until, ?) >= ?",
        (cluster, name, steps.end, seen, steps.first),
    )
    sums: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
    rowless = dict(overlaps(steps.first, seen + 1, steps))
    for since, until in read_gaps(db, cluster, source, steps.first, steps.end) if no_row_is_zero else ():
        for step, overlap in overlaps(since, min(until, seen + 1), steps):
            rowless[step] -= overlap
    for since, until, *row in rows:
        for step, overlap in overlaps(since, seen + 1 if until is None else min(until, seen + 1), steps):
            rowless[step] -= overlap
            for column, value in zip(columns, row, strict=True):
                if value is not None:
                    weighted = sums[column, step]
                    weighted[0] += value * overlap
                    weighted[1] += overlap
    values: Columns = defaultdict(steps.blank)
    for (column, step), (amount, time) in sums.items():
        values[column][step] = amount / (time + rowless[step] if no_row_is_zero else time)
    return dict(values)


def overlaps(since: int, until: int, steps: Steps) -> Iterable[tuple[int, int]]:
    since, until = max(since, steps.first) - steps.first, min(until, steps.end) - steps.first
    for step in range(since // steps.length, -(-until // steps.length)):
        if (overlap := min(until, (step + 1) * steps.length) - max(since, step * steps.length)) > 0:
            yield step, overlap


def _telling_nodes(by_node: dict[str, Columns]) -> dict[str, Columns]:
    """Keep the nodes that explain a job's trouble: the least busy, and those nearest to running out of memory."""
    if len(by_node) <= MAX_NODES_SHOWN:
        return by_node
    least_busy = sorted(by_node, key=lambda node: storable_total(by_node[node].get("cpus_used", ())) or 0)
    rest = least_busy[MAX_NODES_SHOWN // 2 :]
    rest.sort(key=lambda node: -max(filter(None, by_node[node].get("mem_peak", ())), default=0))
    return {node: by_node[node] for node in sorted(least_busy[: MAX_NODES_SHOWN // 2] + rest[: MAX_NODES_SHOWN // 2])}
