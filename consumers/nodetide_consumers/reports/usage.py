"""The usage report: who held what for how long, how well it was used, and what it cost."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import orjson

from nodetide_consumers.reports.calendar import day_of, day_starts, parse_time
from nodetide_consumers.reports.prices import PriceList
from nodetide_consumers.reports.query import RunSums, Slice, stored_span, sum_runs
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
    "cpu_efficiency", "mem_efficiency", "wasted_core_hours", "cost", "unpriced_hours",
)  # fmt: skip

_PRICED_BY = {"rate_queue": "queue", "rate_qos": "qos", "rate_gpus": "gpus", "rate_models": "gpu_models"}
_FILTERS = {"user": _USER, "account": "account", "partition": "queue", "qos": "qos"}
_END_OF_TIME = 2**53
_MOST_DAYS = 40 * 366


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
    rows: list[ReportRow]
    """A figure that is unknown is left out of its row."""


def usage_report(store: Store, request: ReportRequest, settings: ReportSettings) -> Report:
    """Raises NodetideError, naming the cause, for a request that makes no sense."""
    groups = _groups(request.by)
    zone = find_zone(request.timezone or settings.timezone)
    prices = PriceList(settings.rates, find_zone(settings.timezone))
    columns = {name: sql for group in groups for name, sql in GROUPS[group].items()}
    keys = [name for group in groups for name in GROUPS[group] or [group]]
    filters = {sql: storable(value) for name, sql in _FILTERS.items() if (value := getattr(request, name)) is not None}
    slices = _slices(store, request, groups, zone, prices.changes)
    # SQL needs something to group by, even when a row is only a day.
    columns |= _PRICED_BY if prices else {"cluster": "cluster"}
    days = {each.since: day_of(each.since, zone).isoformat() for each in slices}

    tallies: dict[tuple[str | None, ...], _Tally] = defaultdict(_Tally)
    for since, values, sums in sum_runs(store, slices, columns, filters, whole_runs=request.whole_jobs):
        values |= {"day": days[since], "month": days[since][:7]}
        tally = tallies[tuple(values[name] for name in keys)]
        tally.sums.append(sums)
        if prices:
            core_hours, gpu_hours = (sums.core_s or 0) / 3600, _gpu_hours_by_model(sums, values)
            tally.costs.append(prices.cost(since, values["rate_queue"], values["rate_qos"], core_hours, gpu_hours))
    rows = [_known({**dict(zip(keys, key, strict=True)), **tally.figures()}) for key, tally in tallies.items()]
    return Report(keys, sorted(rows, key=lambda row: _order(row, keys)))


def _groups(by: Iterable[str]) -> list[str]:
    groups = list(dict.fromkeys(name.strip().lower() for item in by for name in item.split(","))) or ["user"]
    for group in groups:
        if group not in GROUPS:
            raise NodetideError(f"cannot group by {group!r}: choose from {', '.join(GROUPS)}")
    return groups


def _slices(
    store: Store, request: ReportRequest, groups: list[str], zone: tzinfo | None, price_changes: set[int]
) -> list[Slice]:
    since = parse_time(request.since, zone, now_ms()) if request.since else 0
    until = parse_time(request.until, zone, now_ms()) if request.until else _END_OF_TIME
    if since >= until:
        raise NodetideError(f"the period is empty: since ({request.since}) must come before until ({request.until})")
    row_starts = {since}
    if "day" in groups or "month" in groups:
        if until - since > _MOST_DAYS * DAY_MS:
            first, last = stored_span(store) or (since, since)
            since, until = max(since, first), min(until, last + 1)
        if until - since > _MOST_DAYS * DAY_MS:
            raise NodetideError("the stored runs span over 40 years: give the period's start and end")
        if since >= until:
            return []
        row_starts = {since, *day_starts(since, until, zone, first_of_month="day" not in groups)}
    bounds = sorted(row_starts | {change for change in price_changes if since < change < until} | {until})
    return [Slice(start, end, start in row_starts) for start, end in itertools.pairwise(bounds)]


def _gpu_hours_by_model(sums: RunSums, values: dict[str, Any]) -> dict[str | None, float]:
    if not sums.gpu_s:
        return {}
    counts: dict[str | None, int] = orjson.loads(values["rate_models"] or "{}")
    counts[None] = max(0, values["rate_gpus"] - sum(counts.values()))
    return {model: sums.gpu_s / 3600 * count / sum(counts.values()) for model, count in counts.items()}


@dataclass
class _Tally:
    sums: list[RunSums] = field(default_factory=list)
    costs: list[tuple[float, float]] = field(default_factory=list)

    def figures(self) -> dict[str, float | None]:
        total = RunSums(*(sum(filter(None, column)) for column in zip(*self.sums, strict=True)))
        longest = [each.longest_wait_s for each in self.sums if each.longest_wait_s is not None]
        return {
            "jobs": int(total.jobs or 0),
            "jobs_not_started": int(total.jobs_not_started or 0),
            "core_hours": _ratio(total.core_s, 3600) if any(s.core_s is not None for s in self.sums) else None,
            "cpu_hours_used": _ratio(total.cpu_s, 3600) if any(s.cpu_s is not None for s in self.sums) else None,
            "gpu_hours": _ratio(total.gpu_s, 3600),
            "wait_mean_s": _ratio(total.wait_s, total.waits),
            "wait_max_s": max(longest, default=None),
            "cpu_efficiency": _ratio(total.busy_core_s, total.measured_core_s),
            "mem_efficiency": _ratio(total.peak_byte_s, total.measured_byte_s),
            "wasted_core_hours": _ratio(total.wasted_core_s, 3600) if total.measured_core_s else None,
            "cost": _ratio(sum(cost for cost, _ in self.costs), 1) if self.costs else None,
            "unpriced_hours": _ratio(sum(hours for _, hours in self.costs), 1) if self.costs else None,
        }


def _ratio(part: float | None, whole: float | None) -> float | None:
    # Nine places keep a second of one core, and hide the noise of floating point.
    return round((part or 0) / whole, 9) if whole else None


def _known(row: dict[str, Any]) -> ReportRow:
    return {name: value for name, value in row.items() if value is not None}


def _order(row: ReportRow, keys: list[str]) -> tuple[object, ...]:
    """By date, and then the largest first."""
    size = float(row.get("core_hours", row.get("cpu_hours_used", 0)))
    return row.get("day", row.get("month", "")), -size, *(row.get(key, "") for key in keys)
