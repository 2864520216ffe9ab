"""Dates as people give them, and the days, weeks and months of a period. A zone of None is this machine's."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import now_ms

Period = tuple[int, int]

END_OF_TIME = 2**53
DATE_UNITS = ("day", "week", "month")

# Python's dates end with this year, so its first day stands for all that follow.
_LAST_DAY = date(9999, 1, 1)
_AGO = re.compile(r"(\d{1,5})([mhdw])")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNIT_MS = {"m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def parse_time(text: str, zone: tzinfo | None, now: int) -> int:
    """Read an ISO 8601 month, date or time, `today`, `yesterday`, a time ago such as `7d`, or Unix milliseconds."""
    text = text.strip()
    if ago := _AGO.fullmatch(text):
        return max(0, now - int(ago[1]) * _UNIT_MS[ago[2]])
    if (days := _DAYS_AGO.get(text.lower())) is not None:
        return day_start(day_of(now, zone) - timedelta(days=days), zone)
    if text.lower() == "now":
        return now
    if re.fullmatch(r"0|[0-9]{12,14}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return max(0, int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000))
    except (ValueError, OverflowError):
        forms = "2026-03, 2026-03-31, 2026-03-31T14:00, yesterday, or 7d for seven days ago"
        raise NodetideError(f"{text!r} is not a date: write {forms}") from None


def parse_period(since: str | None, until: str | None, zone: tzinfo | None) -> Period:
    """Without either, it is all of time."""
    first = parse_time(since, zone, now_ms()) if since else 0
    last = parse_time(until, zone, now_ms()) if until else END_OF_TIME
    if first >= last:
        raise NodetideError(f"the period is empty: since ({since}) must come before until ({until})")
    return first, last


def day_start(day: date, zone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), zone).timestamp() * 1000)


def day_of(moment: int, zone: tzinfo | None) -> date:
    return datetime.fromtimestamp(min(moment, day_start(_LAST_DAY, zone)) // 1000, zone).date()


def date_names(day: date) -> dict[str, str]:
    """Name a day, and the week and month that it is in. Weeks are ISO 8601's, which begin on Monday."""
    year, week, _ = day.isocalendar()
    return {"day": day.isoformat(), "week": f"{year}-W{week:02}", "month": day.isoformat()[:7]}


def calendar_periods(since: int, until: int, zone: tzinfo | None, units: Collection[str]) -> Iterator[Period]:
    """Yield each stretch that a period touches and in which none of these DATE_UNITS changes.

    Days differ in length where clocks change.
    """

    def label(day: date) -> list[str]:
        names = date_names(day)
        return [names[unit] for unit in units]

    day, one_day = day_of(since, zone), timedelta(days=1)
    while day < _LAST_DAY and label(day - one_day) == label(day):
        day -= one_day
    while (start := day_start(day, zone)) < until:
        if day >= _LAST_DAY:
            yield start, END_OF_TIME
            return
        present = label(day)
        while day < _LAST_DAY and label(day) == present:
            day += one_day
        yield start, day_start(day, zone)


def joined_within(period: Period, pieces: Iterable[Period]) -> list[Period]:
    """Return what the pieces cover of a period, in order, with those that touch or overlap as one."""
    since, until = period
    joined: list[Period] = []
    for start, end in sorted((max(start, since), min(end, until)) for start, end in pieces):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
