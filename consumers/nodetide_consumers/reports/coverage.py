"""The times for which a store may lack usage: no poller listed jobs then, and it has no run that ended then."""

import itertools
from collections.abc import Iterator

from nodetide_consumers.reports.calendar import Period, joined_within
from nodetide_consumers.store.database import DAY_MS, Database
from nodetide_consumers.store.snapshots import last_seen, read_gaps

# A cluster may go for a while with no job ending, and the first and the last job never end on the dot.
_LONGEST_LULL_MS = DAY_MS
_MARGIN_MS = 3_600_000


def uncovered(db: Database, cluster: str, period: Period, *, with_edges: bool) -> list[Period]:
    """With `with_edges`, the times before the store's first record and after its last count too."""
    since, until = period
    away = [(start, end) for start, end in read_gaps(db, cluster, "jobs", since, until)]
    known = sorted([*_times_with_ends(db, cluster, period), *_polled(db, cluster, away)])
    if not known:
        return []
    gaps = [gap for gap in away if not _has_accounting_after(db, cluster, gap[0])]
    reached = known[0][1]
    for start, end in known[1:]:
        if start - reached > _LONGEST_LULL_MS:
            gaps.append((reached, start))
        reached = max(reached, end)
    if with_edges:
        gaps += [edge for edge in ((since, known[0][0]), (reached, until)) if edge[1] - edge[0] > _MARGIN_MS]
    return joined_within(period, gaps)


def _times_with_ends(db: Database, cluster: str, period: Period) -> Iterator[Period]:
    """Give stretches with no long lull, from the last end before the period to the first after it.

    It steps through the index a day at a time, so that its cost does not grow with the number of runs.
    """

    def last_until(time: int) -> int | None:
        return db.query("SELECT MAX(ended) FROM runs WHERE cluster = ? AND ended <= ?", (cluster, time))[0][0] or None

    def first_after(time: int) -> int | None:
        return db.query("SELECT MIN(ended) FROM runs WHERE cluster = ? AND ended > ?", (cluster, time))[0][0] or None

    since, until = period
    end = last_until(since) or first_after(since)
    while end is not None:
        reached = last_until(end + _LONGEST_LULL_MS) or end
        yield end, reached
        end = first_after(reached) if reached <= until else None


def _polled(db: Database, cluster: str, away: list[Period]) -> list[Period]:
    # Only `until` has an index, so the first poll is looked for among the rows that ended first and those that hold.
    first_of = "SELECT MIN(since) FROM node_states WHERE cluster = ? AND until"
    sql = f"{first_of} IS NULL UNION ALL {first_of} = (SELECT MIN(until) FROM node_states WHERE cluster = ?)"
    found = db.query(sql, (cluster,) * 3)
    if not (last := last_seen(db, cluster, "jobs")):
        return []
    first = min([last, *(time for (time,) in found if time is not None)])
    times = [first, *itertools.chain.from_iterable(sorted(away)), last]
    return [(start, end) for start, end in zip(times[::2], times[1::2], strict=True) if start <= end]


def _has_accounting_after(db: Database, cluster: str, time: int) -> bool:
    """A poller that reads accounting catches up on what ended while it was away."""
    sql = "SELECT 1 FROM runs WHERE cluster = ? AND ended >= ? AND source = 'accounting' LIMIT 1"
    return bool(db.query(sql, (cluster, time)))
