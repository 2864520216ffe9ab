"""What was allocated, used and waited for over time, beside what the cluster had.

It is worked out from the runs, so it reaches back as far as any import, and adds up to what a report says.
"""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from nodetide_consumers.model.plausible import ELIGIBLE_WAIT_SQL, WAITED_SQL, is_billable_sql
from nodetide_consumers.model.timing import not_in_the_future
from nodetide_consumers.reports.calendar import Period
from nodetide_consumers.reports.coverage import uncovered
from nodetide_consumers.reports.query import FENCE, ReportQuery
from nodetide_consumers.store import Store
from nodetide_consumers.store.aggregates import ROLLUP_MS
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_consumers.store.series import Steps, overlaps, scheduler_values
from nodetide_consumers.store.snapshots import ALL_QUEUES, CAPACITY_COLUMNS, last_seen
from nodetide_schemas.history import Columns, History
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Job

_WHILE_RUNNING = {
    "jobs_running": "share",
    "cpus_alloc": "share * cpus",
    "cpus_measured": "CASE WHEN cpus_busy IS NOT NULL THEN share * cpus END",
    "cpus_used": "share * cpus_busy",
    "gpus_alloc": "share * gpus",
    "gpus_measured": "CASE WHEN gpus_busy IS NOT NULL THEN share * gpus END",
    "gpus_used": "share * gpus_busy",
}
_WHILE_WAITING = {"jobs_pending": "tasks", "cpus_pending": "tasks * cpus"}
_STOPPED_WAITING = "CASE WHEN started > 0 THEN started ELSE ended END"


def load_history(store: Store, choice: RunChoice, period: Period, points: int, pending: Iterable[Job] = ()) -> History:
    """`pending` are the jobs that wait now, of which the store has no run yet."""
    steps, cluster = Steps.covering(*period, points, ROLLUP_MS), store.cluster
    with store.reading() as db:
        newest = db.query("SELECT MAX(ended) FROM runs WHERE cluster = ? AND ended <= ?", (cluster, now_ms()))[0][0]
        polled_until = not_in_the_future(last_seen(db, cluster, "jobs"), now_ms())
        known_until = polled_until or newest or 0
        areas = _running(db, cluster, choice, steps)
        waited, waits = _waiting(db, cluster, choice, steps)
        gaps = uncovered(db, cluster, (steps.first, steps.end), with_edges=True)
        queue = storable(choice.queue or ALL_QUEUES)
        capacity = (
            {}
            if db.is_version_1
            else scheduler_values(db, cluster, "capacities", "queue", queue, CAPACITY_COLUMNS, steps)
        )
    for job in pending:
        for name, amount in (("jobs_pending", job.count), ("cpus_pending", job.count * (job.cpus or 0))):
            if name not in waited:
                waited[name] = _Area(steps)
            waited[name].add_one(job.submit or known_until, known_until, amount)
    lengths = dict(overlaps(steps.first, known_until, steps))
    if polled_until and gaps and gaps[0][0] == steps.first and not _any_ended_before(store, steps.first):
        # Of the time before the first poll, only the jobs that were still there for it are known.
        lengths = {
            step: length for step, length in lengths.items() if steps.first + (step + 1) * steps.length > gaps[0][1]
        }
        waits = {
            name: [value if step in lengths else None for step, value in enumerate(values)]
            for name, values in waits.items()
        }
    unseen = {step for gap in gaps for step, overlap in overlaps(*gap, steps) if overlap == steps.length}
    values = {name: area.means(lengths, unseen) for name, area in (areas | waited).items()}
    for resource in ("cpus", "gpus"):
        # Where nothing that ran was measured, its use is unknown and not zero.
        if (used := values.get(f"{resource}_used")) and f"{resource}_measured" in values:
            pairs = zip(values[f"{resource}_alloc"], values[f"{resource}_measured"], used, strict=True)
            values[f"{resource}_used"] = [None if held and not measured else each for held, measured, each in pairs]
    return steps.history(values | waits | capacity)


def _any_ended_before(store: Store, time: int) -> bool:
    return bool(store.query("SELECT 1 FROM runs WHERE cluster = ? AND ended < ? LIMIT 1", (store.cluster, time)))


class _Area:
    """Amounts that each held from one time to another, summed as amount times milliseconds in each step."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._changes = [0.0] * (steps.number + 1)
        self._corrections = [0.0] * (steps.number + 1)

    def add(self, first_step: int, last_step: int, amount: float, before_start: float, before_end: float) -> None:
        """The last two are the amount times how far into its step it began, and ended."""
        self._changes[first_step] += amount
        self._changes[last_step] -= amount
        self._corrections[first_step] -= before_start
        self._corrections[last_step] += before_end

    def add_one(self, since: int, until: int, amount: float) -> None:
        first, length, _ = self._steps
        since, until = max(since, first), min(until, self._steps.end)
        if since < until:
            (first_step, start), (last_step, end) = divmod(since - first, length), divmod(until - first, length)
            self.add(first_step, last_step, amount, amount * start, amount * end)

    def means(self, lengths: Mapping[int, int], unseen: set[int]) -> list[float | None]:
        means = self._steps.blank()
        for step, (level, correction) in enumerate(zip(accumulate(self._changes), self._corrections, strict=True)):
            if step in lengths:
                mean = max(0.0, round((level * self._steps.length + correction) / lengths[step], 4))
                means[step] = None if step in unseen and not mean else mean
        return means


def _running(db: Database, cluster: str, choice: RunChoice, steps: Steps) -> dict[str, _Area]:
    runs, parameters = ReportQuery(db, cluster, choice, whole_runs=False).runs(steps.first, steps.end)
    # As in a report, the time that a run was suspended is spread over all of its time.
    spans = f"""SELECT started AS since, stopped AS until, cpus, cpus_busy, gpus, gpus_busy,
        CASE WHEN used < 0 THEN 0 ELSE used * 1000.0 / (stopped - started) END AS share
        FROM ({runs}) AS chosen WHERE ran = 1 AND stopped > started"""
    return _areas(db.query(_by_steps(spans, _WHILE_RUNNING, steps), parameters), _WHILE_RUNNING, steps)


def _waiting(db: Database, cluster: str, choice: RunChoice, steps: Steps) -> tuple[dict[str, _Area], Columns]:
    """Return the queue's length, and the waits of the runs that started in each step."""
    where, parameters = choice.where(db, cluster)
    started_within = f"started >= {steps.first} AND started < {steps.end} AND started > 0"
    spans = f"""SELECT submitted AS since, {_STOPPED_WAITING} AS until, cpus,
        CAST(task_count AS DOUBLE PRECISION) AS tasks,
        CASE WHEN {started_within} THEN COALESCE({ELIGIBLE_WAIT_SQL}, {WAITED_SQL}) END AS wait
        FROM runs WHERE {where} AND (ended >= {steps.first} OR ended IS NULL) AND submitted > 0
        AND {is_billable_sql("started")} AND (started = 0 OR {WAITED_SQL} IS NOT NULL)"""
    rows = db.query(_by_steps(spans, _WHILE_WAITING, steps, ", COUNT(wait), SUM(wait), MAX(wait)"), parameters)
    counts, sums, longest = [0] * steps.number, [0.0] * steps.number, steps.blank()
    for _, step, *_, count, total, most in rows:
        if count:
            counts[step], sums[step] = counts[step] + count, sums[step] + total
            longest[step] = float(max(most, longest[step] or 0))
    means = [round(total / count, 3) if count else None for total, count in zip(sums, counts, strict=True)]
    return _areas(rows, _WHILE_WAITING, steps), {"wait_mean_s": means, "wait_max_s": longest} if any(counts) else {}


def _by_steps(spans: str, amounts: Mapping[str, str], steps: Steps, more: str = "") -> str:
    """Sum the amounts of the spans that begin in one step and end in one step, which takes one pass over them."""
    first, length, end = steps.first, steps.length, steps.end
    clipped = f"""SELECT *, CASE WHEN since < {first} THEN 0 ELSE since - {first} END AS start_ms,
        CASE WHEN until > {end} THEN {end - first} ELSE until - {first} END AS end_ms
        FROM ({spans} {FENCE}) AS spans WHERE since < {end} AND until >= {first} AND until >= since"""
    sums = (
        f"SUM({amount}), SUM({amount} * (start_ms % {length})), SUM({amount} * (end_ms % {length}))"
        for amount in amounts.values()
    )
    columns = f"start_ms / {length}, end_ms / {length}, {', '.join(sums)}{more}"
    return f"SELECT {columns} FROM ({clipped}) AS clipped GROUP BY 1, 2"


def _areas(rows: list[Row], names: Iterable[str], steps: Steps) -> dict[str, _Area]:
    """An amount that no run has is left out."""
    areas = {}
    for number, name in enumerate(names):
        place = 2 + 3 * number
        if known := [row for row in rows if row[place] is not None]:
            area = areas[name] = _Area(steps)
            for row in known:
                area.add(row[0], row[1], *row[place : place + 3])
    return areas
