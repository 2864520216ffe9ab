"""The usage report: who held what for how long, how well it was used, and what it cost."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from math import inf
from operator import attrgetter

import orjson

from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.reports.calendar import DATE_UNITS, Period, calendar_periods, date_names, day_of, parse_period
from nodetide_consumers.reports.carbon import CarbonFactors
from nodetide_consumers.reports.choices import states_in, words_in
from nodetide_consumers.reports.coverage import uncovered
from nodetide_consumers.reports.figures import ReportRow, figures, priced_by
from nodetide_consumers.reports.prices import Charged, PriceList
from nodetide_consumers.reports.query import ReportQuery, Slice, Summed
from nodetide_consumers.reports.row_order import RowOrder
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, Database
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_consumers.store.run_keys import OWNER
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import END_STATES
from nodetide_schemas.settings.report import Rate, ReportSettings

_SIZE_CLASSES = (1, 4, 16, 64, 256, 1024, 4096, 16_384)
_SIZE = "CASE WHEN cpus = 1 THEN '1' {} WHEN cpus > {} THEN '{}+' END".format(
    " ".join(
        f"WHEN cpus BETWEEN {below + 1} AND {most} THEN '{below + 1}..{most}'"
        for below, most in itertools.pairwise(_SIZE_CLASSES)
    ),
    _SIZE_CLASSES[-1],
    _SIZE_CLASSES[-1] + 1,
)
# What each way of grouping adds to a row, with its SQL. Dates come from the slices instead.
GROUPS: dict[str, dict[str, str]] = {
    "user": {"user": OWNER},
    "account": {"account": "account"},
    "partition": {"partition": "queue"},
    "queue": {"queue": "queue"},
    "qos": {"qos": "qos"},
    "job": {"job": "COALESCE(display_id, job)", "name": "name"},
    "name": {"name": "name"},
    "state": {"state": "state"},
    "size": {"size": _SIZE},
    "cluster": {"cluster": "cluster"},
    **{unit: {} for unit in DATE_UNITS},
}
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
    sort: str | None = None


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
    viewer: Viewer | None = None,
) -> Report:
    """Raises NodetideError, naming the cause, for a request that makes no sense.

    With `needed`, only that many of the first rows are sure to be there. The rows of `clusters` come one cluster after
    another, and the default is the store's own.
    """
    summing = _Summing(store, request, settings, clusters or [store.cluster], viewer)
    names = key_columns(request.by)
    order = RowOrder.parse(request.sort, names) if request.sort else None

    def rows() -> Generator[ReportRow, None, None]:
        with closing(summing.parts(None if order else needed)) as found:
            for named, parts, uncovered_hours in found:
                row = {name: named[name] for name in names} | figures(parts, summing.prices, summing.carbon)
                yield _known(row | {"uncovered_hours": uncovered_hours})

    return Report(names, order.sorted(rows(), needed) if order else rows(), summing.gaps, summing.unmatched_rates)


def usage_total(store: Store, request: ReportRequest, settings: ReportSettings, clusters: Sequence[str]) -> ReportRow:
    """Return the figures of all of a report's rows together, or nothing if it has none."""
    summing = _Summing(store, replace(request, by=["cluster"]), settings, clusters)
    parts = [part for _, of_cluster, _ in summing.parts(None) for part in of_cluster]
    return _known(figures(parts, summing.prices, summing.carbon)) if parts else {}


def _known(row: Mapping[str, str | float | None]) -> ReportRow:
    return {name: value for name, value in row.items() if value is not None}


_RowParts = tuple[dict[str, str | None], list[Summed], float | None]
"""What names a row, its sums, and the hours of its period that the store does not cover."""


class _Summing:
    def __init__(
        self,
        store: Store,
        request: ReportRequest,
        settings: ReportSettings,
        clusters: Sequence[str],
        viewer: Viewer | None = None,
    ) -> None:
        self._store, self._request, self._clusters = store, request, clusters
        self.groups = groups_in(request.by)
        self._zone = find_zone(request.timezone or settings.timezone)
        self.prices = PriceList(settings.rates, find_zone(settings.timezone))
        self.carbon = CarbonFactors(settings.carbon, find_zone(settings.timezone))
        self._period = parse_period(request.since, request.until, self._zone)
        self._units = [group for group in self.groups if group in DATE_UNITS]
        excluded = states_in(request.exclude_state or settings.exclude_states, END_STATES)
        # SQL needs something to group by, even when a row is only a day.
        self._keys = {name: sql for group in self.groups for name, sql in GROUPS[group].items()} or GROUPS["cluster"]
        self._choice = RunChoice(
            request.user, request.account, request.partition, request.qos, excluded_states=excluded, viewer=viewer
        )
        self.gaps: dict[str, list[Period]] = {}

    def parts(self, needed: int | None) -> Generator[_RowParts, None, None]:
        with self._store.reading() as db:
            for cluster in self._clusters:
                self.gaps[cluster] = self._find_gaps(db, cluster)
                query = ReportQuery(db, cluster, self._choice, self._request.whole_jobs)
                if "job" in self._keys and (needed or inf) <= _MOST_RANKED and not self._units:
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
        changes = self.prices.changes | {*self.carbon.changes}
        for slices in _slices(_row_periods(query, self._period, self._units, self._zone), changes):
            days = {each.row_since: date_names(day_of(each.row_since, self._zone)) for each in slices}
            missed = {
                since: _hours_within(gaps, since, until)
                for since, until in {s.row_since: s.until for s in slices}.items()
            }
            are_few = "name" not in keys and (len(keys) == 1 or len(days) == 1)
            with closing(query.sums(slices, list(keys.values()), priced_by(self.prices), are_few=are_few)) as sums:
                for (since, values), parts in itertools.groupby(sums, attrgetter("row_since", "keys")):
                    named = dict(zip(keys, values, strict=True), **days[since])
                    yield named, list(parts), missed[since]

    def unmatched_rates(self) -> list[Rate]:
        """A rate that no run of this report met may be for other users, clusters or times."""
        if self.prices.unmatched:
            for *charged, models in self._store.query("SELECT DISTINCT queue, qos, account, gpu_models FROM runs"):
                self.prices.note_matches(Charged(*charged), list(orjson.loads(models or "{}")))
        return self.prices.unmatched


def _hours_within(gaps: Iterable[Period], since: int, until: int) -> float | None:
    return round(sum(max(0, min(end, until) - max(start, since)) for start, end in gaps) / 3_600_000, 3) or None


def groups_in(by: Iterable[str]) -> list[str]:
    groups = words_in(by) or ["user"]
    for group in groups:
        if group not in GROUPS:
            raise NodetideError(f"cannot group by {group!r}: choose from {', '.join(GROUPS)}")
    return groups


def key_columns(by: Iterable[str]) -> list[str]:
    """Return the columns that name a report's rows."""
    return list(dict.fromkeys(name for group in groups_in(by) for name in GROUPS[group] or [group]))


def _row_periods(
    query: ReportQuery, period: tuple[int, int], units: list[str], zone: tzinfo | None
) -> list[tuple[int, int]]:
    if not units:
        return [period]
    since, until = period
    stretches = query.stretches(since, until) if until - since > _LONG_PERIOD_MS else [period]
    found = {each for stretch in stretches for each in calendar_periods(*stretch, zone, units)}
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


def paged(report: Report, offset: int, limit: int | None) -> Report:
    def rows() -> Generator[ReportRow, None, None]:
        with closing(report.rows):
            yield from itertools.islice(report.rows, offset, None if limit is None else offset + limit)

    return replace(report, rows=rows())
