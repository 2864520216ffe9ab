"""The usage report: who held what for how long, how well it was used, and what it cost."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from math import inf
from operator import attrgetter

import orjson

from nodetide_consumers.reports.calendar import END_OF_TIME, Period, day_of, days_or_months, parse_time
from nodetide_consumers.reports.coverage import uncovered
from nodetide_consumers.reports.figures import figures, priced_by
from nodetide_consumers.reports.prices import Charged, PriceList
from nodetide_consumers.reports.query import ReportQuery, Slice, Summed
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, Database, storable
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.report import Rate, ReportSettings

ReportRow = dict[str, str | int | float]

_USER = "COALESCE(user_name, CAST(uid AS TEXT))"
# What each way of grouping adds to a row, with its SQL. Days and months come from the slices instead.
GROUPS: dict[str, dict[str, str]] = {
    "user": {"user": _USER},
    "account": {"account": "account"},
    "partition": {"partition": "queue"},
    "queue": {"queue": "queue"},
    "qos": {"qos": "qos"},
    "job": {"job": "COALESCE(display_id, job)", "name": "name"},
    "cluster": {"cluster": "cluster"},
    "day": {},
    "month": {},
}
_FILTERS = {"user": _USER, "account": "account", "partition": "queue", "qos": "qos"}
_END_STATES = (
    "completed", "cancelled", "failed", "timeout", "out_of_memory", "node_fail", "boot_fail", "preempted", "deadline",
    "requeued", "resized", "unknown",
)  # fmt: skip
_MOST_RANKED = 100_000
_SLICES_AT_ONCE = 32
# In a longer period, a query first finds the days that have runs.
_LONG_PERIOD_MS = 2 * _SLICES_AT_ONCE * DAY_MS


@dataclass(frozen=True, kw_only=True)
class ReportRequest:
    """A report as the command and the API are asked for it. Times are text, as `parse_time` reads it."""

    by: Sequence[str] = ("user",)
    since: str | None = None
    until: str | None = None
    timezone: str | None = None
    whole_jobs: bool = False
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    exclude_state: Sequence[str] = ()
    """In place of `report.exclude_states`."""


@dataclass
class Report:
    keys: list[str]
    """The columns that name a row."""
    rows: Generator[ReportRow, None, None]
    """They are read from the store as they are needed, and it can do nothing else until they end or are closed.

    A figure that is unknown is left out of its row.
    """
    gaps: dict[str, list[Period]] = field(default_factory=dict)
    """By cluster, the parts of the period that the store does not cover, once the rows have been read."""
    unmatched_rates: Callable[[], list[Rate]] = list
    """Gives the rates that match no stored run, once the rows have been read."""


def usage_report(
    store: Store,
    request: ReportRequest,
    settings: ReportSettings,
    needed: int | None = None,
    clusters: Sequence[str] = (),
) -> Report:
    """Raises NodetideError, naming the cause, for a request that makes no sense.

    With `needed`, only that many of the first rows are sure to be there. The rows of `clusters` come one cluster after
    another, and the default is the store's own.
    """
    summing = _Summing(store, request, settings, clusters or [store.cluster])
    names = [name for group in summing.groups for name in GROUPS[group] or [group]]

    def rows() -> Generator[ReportRow, None, None]:
        with closing(summing.parts(needed)) as found:
            for named, parts, uncovered_hours in found:
                row = {name: named[name] for name in names} | figures(parts, summing.prices)
                yield _known(row | {"uncovered_hours": uncovered_hours})

    return Report(names, rows(), summing.gaps, summing.unmatched_rates)


def usage_total(store: Store, request: ReportRequest, settings: ReportSettings, clusters: Sequence[str]) -> ReportRow:
    """Return the figures of all of a report's rows together, or nothing if it has none."""
    summing = _Summing(store, replace(request, by=["cluster"]), settings, clusters)
    parts = [part for _, of_cluster, _ in summing.parts(None) for part in of_cluster]
    return _known(figures(parts, summing.prices)) if parts else {}


def _known(row: Mapping[str, str | float | None]) -> ReportRow:
    return {name: value for name, value in row.items() if value is not None}


_RowParts = tuple[dict[str, str | None], list[Summed], float | None]
"""What names a row, its sums, and the hours of its period that the store does not cover."""


class _Summing:
    def __init__(self, store: Store, request: ReportRequest, settings: ReportSettings, clusters: Sequence[str]) -> None:
        self._store, self._request, self._clusters = store, request, clusters
        self.groups = groups_in(request.by)
        self._zone = find_zone(request.timezone or settings.timezone)
        self.prices = PriceList(settings.rates, find_zone(settings.timezone))
        self._period = _period(request, self._zone)
        self._excluded = _states(request.exclude_state or settings.exclude_states)
        # SQL needs something to group by, even when a row is only a day.
        self._keys = {name: sql for group in self.groups for name, sql in GROUPS[group].items()} or GROUPS["cluster"]
        given = {sql: getattr(request, name) for name, sql in _FILTERS.items()}
        self._filters = {sql: storable(value) for sql, value in given.items() if value is not None}
        self.gaps: dict[str, list[Period]] = {}

    def parts(self, needed: int | None) -> Generator[_RowParts, None, None]:
        with self._store.reading() as db:
            for cluster in self._clusters:
                self.gaps[cluster] = self._find_gaps(db, cluster)
                query = ReportQuery(db, cluster, self._filters, self._excluded, self._request.whole_jobs)
                if "job" in self._keys and (needed or inf) <= _MOST_RANKED and not {"day", "month"} & {*self.groups}:
                    query.keep_largest(self._period, list(self._keys.values()), self._keys["job"], needed or 0)
                yield from self._parts_of(query, self.gaps[cluster] if self._request.since else [])

    def _find_gaps(self, db: Database, cluster: str) -> list[Period]:
        since, until = self._period
        gaps = uncovered(
            db, cluster, (since, min(until, now_ms())), with_edges=bool(self._request.since or self._request.until)
        )
        # A report with no start is of all that there is, unless it ends before that begins.
        return [(start, end) for start, end in gaps if start or end == until]

    def _parts_of(self, query: ReportQuery, gaps: Sequence[Period]) -> Generator[_RowParts, None, None]:
        keys = self._keys
        for slices in _slices(_row_periods(query, self._period, self.groups, self._zone), self.prices.changes):
            days = {each.row_since: day_of(each.row_since, self._zone).isoformat() for each in slices}
            missed = {
                since: _hours_within(gaps, since, until)
                for since, until in {s.row_since: s.until for s in slices}.items()
            }
            are_few = "job" not in keys and (len(keys) == 1 or len(days) == 1)
            with closing(query.sums(slices, list(keys.values()), priced_by(self.prices), are_few=are_few)) as sums:
                for (since, values), parts in itertools.groupby(sums, attrgetter("row_since", "keys")):
                    named = dict(zip(keys, values, strict=True), day=days[since], month=days[since][:7])
                    yield named, list(parts), missed[since]

    def unmatched_rates(self) -> list[Rate]:
        """A rate that no run of this report met may be for other users, clusters or times."""
        if self.prices.unmatched:
            for *charged, models in self._store.query("SELECT DISTINCT queue, qos, account, gpu_models FROM runs"):
                self.prices.note_matches(Charged(*charged), list(orjson.loads(models or "{}")))
        return self.prices.unmatched


def _hours_within(gaps: Iterable[Period], since: int, until: int) -> float | None:
    return round(sum(max(0, min(end, until) - max(start, since)) for start, end in gaps) / 3_600_000, 3) or None


def _listed(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for item in items for name in item.split(",")))


def _states(given: Iterable[str]) -> list[str]:
    states = [state for state in _listed(given) if state]
    for state in states:
        if state not in _END_STATES:
            raise NodetideError(f"cannot leave out the state {state!r}: choose from {', '.join(_END_STATES)}")
    return states


def groups_in(by: Iterable[str]) -> list[str]:
    groups = _listed(by) or ["user"]
    for group in groups:
        if group not in GROUPS:
            raise NodetideError(f"cannot group by {group!r}: choose from {', '.join(GROUPS)}")
    return groups


def _period(request: ReportRequest, zone: tzinfo | None) -> tuple[int, int]:
    since = parse_time(request.since, zone, now_ms()) if request.since else 0
    until = parse_time(request.until, zone, now_ms()) if request.until else END_OF_TIME
    if since >= until:
        raise NodetideError(f"the period is empty: since ({request.since}) must come before until ({request.until})")
    return since, until


def _row_periods(
    query: ReportQuery, period: tuple[int, int], groups: list[str], zone: tzinfo | None
) -> list[tuple[int, int]]:
    if "day" not in groups and "month" not in groups:
        return [period]
    since, until = period
    stretches = query.stretches(since, until) if until - since > _LONG_PERIOD_MS else [period]
    found = {each for stretch in stretches for each in days_or_months(*stretch, zone, months="day" not in groups)}
    return [(max(since, start), min(until, end)) for start, end in sorted(found) if start < end]


def _slices(periods: Iterable[tuple[int, int]], price_changes: set[int]) -> Iterator[list[Slice]]:
    """Yield the slices of each query. Those of one row stay together."""
    slices: list[Slice] = []
    for since, until in periods:
        bounds = sorted({since, until, *(change for change in price_changes if since < change < until)})
        slices += [Slice(start, end, since) for start, end in itertools.pairwise(bounds)]
        if len(slices) >= _SLICES_AT_ONCE:
            yield slices
            slices = []
    if slices:
        yield slices
