"""The usage report: who held what for how long, how well it was used, and what it cost."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import tzinfo
from operator import attrgetter

import orjson

from nodetide_consumers.model.arithmetic import highest, storable_total
from nodetide_consumers.reports.calendar import END_OF_TIME, day_of, days_or_months, parse_time
from nodetide_consumers.reports.prices import PriceList
from nodetide_consumers.reports.query import ReportQuery, RunSums, Slice, Summed
from nodetide_consumers.store import Store
from nodetide_consumers.store.database import DAY_MS, storable
from nodetide_runtime.zones import find_zone
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.report import ReportSettings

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
FIGURES = (
    "jobs", "jobs_not_started", "core_hours", "cpu_hours_used", "gpu_hours", "wait_mean_s", "wait_max_s",
    "cpu_efficiency", "mem_efficiency", "wasted_core_hours", "cost", "unpriced_hours", "jobs_left_out",
)  # fmt: skip

_PRICED_BY = ("queue", "qos", "gpus", "gpu_models")
_FILTERS = {"user": _USER, "account": "account", "partition": "queue", "qos": "qos"}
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


@dataclass
class Report:
    keys: list[str]
    """The columns that name a row."""
    rows: Generator[ReportRow, None, None]
    """They are read from the store as they are needed, and it can do nothing else until they end or are closed.

    A figure that is unknown is left out of its row.
    """


def usage_report(store: Store, request: ReportRequest, settings: ReportSettings, needed: int | None = None) -> Report:
    """Raises NodetideError, naming the cause, for a request that makes no sense.

    With `needed`, only that many of the first rows are sure to be there.
    """
    groups = _groups(request.by)
    zone = find_zone(request.timezone or settings.timezone)
    prices = PriceList(settings.rates, find_zone(settings.timezone))
    period = _period(request, zone)
    names = [name for group in groups for name in GROUPS[group] or [group]]
    # SQL needs something to group by, even when a row is only a day.
    keys = {name: sql for group in groups for name, sql in GROUPS[group].items()} or GROUPS["cluster"]
    filters = {sql: storable(value) for name, sql in _FILTERS.items() if (value := getattr(request, name)) is not None}

    def rows() -> Generator[ReportRow, None, None]:
        with store.reading() as db:
            query = ReportQuery(db, store.cluster, filters, whole_runs=request.whole_jobs)
            if "job" in keys and needed is not None and needed <= _MOST_RANKED and not {"day", "month"} & {*groups}:
                query.keep_largest(period, list(keys.values()), keys["job"], needed)
            for slices in _slices(_row_periods(query, period, groups, zone), prices.changes):
                days = {each.row_since: day_of(each.row_since, zone).isoformat() for each in slices}
                are_few = "job" not in keys and (len(keys) == 1 or len(days) == 1)
                sums = query.sums(slices, list(keys.values()), _PRICED_BY if prices else (), are_few=are_few)
                with closing(sums):
                    for (since, values), parts in itertools.groupby(sums, attrgetter("row_since", "keys")):
                        named = dict(zip(keys, values, strict=True), day=days[since], month=days[since][:7])
                        row = {name: named[name] for name in names} | _figures(list(parts), prices)
                        yield {name: value for name, value in row.items() if value is not None}

    return Report(names, rows())


def _groups(by: Iterable[str]) -> list[str]:
    groups = list(dict.fromkeys(name.strip().lower() for item in by for name in item.split(","))) or ["user"]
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


def _cost(part: Summed, prices: PriceList) -> tuple[float, float]:
    queue, qos, gpus, models = part.details
    gpu_hours = {}
    if part.sums.gpu_s:
        counts: dict[str | None, int] = orjson.loads(models or "{}")
        counts[None] = max(0, gpus - sum(counts.values()))
        gpu_hours = {model: part.sums.gpu_s / 3600 * count / sum(counts.values()) for model, count in counts.items()}
    return prices.cost(part.since, queue, qos, (part.sums.core_s or 0) / 3600, gpu_hours)


def _added(parts: Sequence[RunSums]) -> RunSums:
    if len(parts) == 1:
        return parts[0]
    sums = RunSums._make(map(storable_total, zip(*parts, strict=True)))
    return sums._replace(longest_wait_s=highest(each.longest_wait_s for each in parts))


def _figures(parts: Sequence[Summed], prices: PriceList) -> dict[str, float | None]:
    sums = _added([part.sums for part in parts])
    costs = [_cost(part, prices) for part in parts] if prices else []
    return {
        "jobs": int(sums.jobs or 0),
        "jobs_not_started": int(sums.jobs_not_started or 0),
        "core_hours": None if sums.core_s is None else _ratio(sums.core_s, 3600),
        "cpu_hours_used": None if sums.cpu_s is None else _ratio(sums.cpu_s, 3600),
        "gpu_hours": _ratio(sums.gpu_s, 3600),
        "wait_mean_s": _ratio(sums.wait_s, sums.waits),
        "wait_max_s": None if sums.longest_wait_s is None else float(sums.longest_wait_s),
        "cpu_efficiency": _ratio(sums.busy_core_s, sums.measured_core_s),
        "mem_efficiency": _ratio(sums.peak_byte_s, sums.measured_byte_s),
        "wasted_core_hours": _ratio(sums.wasted_core_s, 3600) if sums.measured_core_s else None,
        "cost": _ratio(sum(cost for cost, _ in costs), 1) if costs else None,
        "unpriced_hours": _ratio(sum(hours for _, hours in costs), 1) if costs else None,
        "jobs_left_out": int(sums.jobs_left_out or 0) or None,
    }


def _ratio(part: float | None, whole: float | None) -> float | None:
    # Nine places keep a second of one core, and hide the noise of floating point.
    return round((part or 0) / whole, 9) if whole else None
