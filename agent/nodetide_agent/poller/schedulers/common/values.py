"""Numbers, sizes, durations and times as schedulers print them. What cannot be read is None, and is counted."""

import re
from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import TypeVar

from nodetide_agent.poller.schedulers.losses import lose_text

T = TypeVar("T")

# How schedulers say that there is no value, or no limit.
_NO_VALUE = frozenset({"", "-", "--", "-/-", "n/a", "none", "undefined", "unknown", "infinity", "unlimited"})
_DECIMAL = r"[0-9]{1,18}(?:\.[0-9]*)?"
_NUMBER = re.compile(rf"-?{_DECIMAL}(?:[eE][-+]?[01]?[0-9])?")
_SIZE = re.compile(rf"({_DECIMAL}) ?([kmgtp]?)(b|w|bytes)?", re.IGNORECASE)
_CLOCK = re.compile(rf"(?:(?:(?:([0-9]{{1,9}}):)?([0-9]{{0,9}}):)?([0-9]{{0,9}}):)?({_DECIMAL})?")
_INDEX_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_PARTICULARS = re.compile(r'\([^()]*\)|"[^"]*"|<[^<>]*>|=[0-9.]+\w?|: \d+ hosts?')
_WORD_BYTES = 8
_LATEST_SECONDS = 10**11
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CTIME = re.compile(rf"(?:\w+ +)?({'|'.join(_MONTHS)}) +(\d\d?) (\d\d):(\d\d)(?::(\d\d))?(?: (\d{{4}}))?(?: .*)?")


def first_known(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def total(values: Iterable[int | None]) -> int | None:
    """Add up values. The total of none, or of any that is unknown, is unknown."""
    listed = list(values)
    return sum(value or 0 for value in listed) if listed and None not in listed else None


def times(value: int | None, factor: int | None) -> int | None:
    return None if value is None or factor is None else value * factor


def _match(pattern: re.Pattern[str], text: str | None, expected: str) -> re.Match[str] | None:
    if text is None or (bare := text.strip()).lower() in _NO_VALUE:
        return None
    if not (match := pattern.fullmatch(bare)):
        lose_text(text, expected)
    return match


def number(text: str | None) -> float | None:
    match = _match(_NUMBER, text, "a number")
    return float(match[0]) if match else None


def integer(text: str | None) -> int | None:
    value = number(text)
    return None if value is None else int(value)


def amount(text: str | None) -> float | None:
    """Read a number that cannot be negative. Schedulers write -1 for unknown."""
    value = number(text)
    return None if value is None or value < 0 else value


def count(text: str | None) -> int | None:
    value = amount(text)
    return None if value is None else int(value)


def size(text: str | None, *, bare_unit: int = 1, decimal_lower_case: bool = False) -> int | None:
    """Read `30gb`, `1.7G` or `41 Mbytes` as bytes. To Grid Engine alone, `k` is 1,000 and `K` is 1,024."""
    if not (match := _match(_SIZE, text, "a size")):
        return None
    digits, prefix, unit = match.groups("")
    if not prefix and not unit:
        return round(float(digits) * bare_unit)
    base = 1000 if decimal_lower_case and prefix.islower() else 1024
    scale: int = base ** " kmgtp".index(prefix.lower() or " ")
    return round(float(digits) * scale * (_WORD_BYTES if unit.lower() == "w" else 1))


def duration(text: str | None) -> float | None:
    """Read `[[[days:]hours:]minutes:]seconds` as seconds."""
    match = _match(_CLOCK, text, "a duration")
    if not match or not any(match.groups()):
        return None
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))


def epoch(text: str | None) -> int | None:
    """Read Unix seconds, milliseconds or microseconds, told apart by their size, as milliseconds. 0 is never."""
    value = count(text)
    if not value:
        return None
    if value < _LATEST_SECONDS:
        return value * 1000
    return value if value < _LATEST_SECONDS * 1000 else value // 1000


def local_ms(moment: datetime, zone: tzinfo | None) -> int:
    return round((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() * 1000)


def calendar_time(text: str | None, zone: tzinfo | None) -> int | None:
    """Read a time such as `Tue Apr  9 15:01:47 2013` or `Apr 9 15:01 2013`, whatever this process's locale."""
    match = _match(_CTIME, text, "a time")
    # Without its year, which LSF leaves out by default, a time is unknown but not damaged.
    if not match or not match[6]:
        return None
    day, hour, minute, second, year = (int(part or 0) for part in match.groups()[1:])
    try:
        return local_ms(datetime(year, _MONTHS.index(match[1]) + 1, day, hour, minute, second), zone)
    except (ValueError, OverflowError):
        lose_text(match.string, "a time")
        return None


def moment(text: str | None, zone: tzinfo | None) -> int | None:
    """Read a time in any of the forms that PBS and Grid Engine use: Unix time, ISO 8601, or that of `calendar_time`."""
    if text and _NUMBER.fullmatch(text.strip()):
        return epoch(text)
    try:
        return local_ms(datetime.fromisoformat(text or ""), zone)
    except (ValueError, OverflowError):
        return calendar_time(text, zone)


def seconds_between(earlier: int | None, later: int | None) -> float | None:
    return None if earlier is None or later is None else max(0, later - earlier) / 1000


def index_ranges(text: str) -> list[range]:
    """Read a list of ranges such as `1-10:3,20`."""
    ranges = []
    for part in text.split(","):
        match = _INDEX_RANGE.fullmatch(part.strip())
        if not match:
            raise ValueError(f"{part[:40]!r} is not a range of numbers")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges


def count_indices(text: str) -> int:
    return sum(map(len, index_ranges(text)))


def short_reason(text: str | None) -> str | None:
    """Take the particulars out of why a job waits, so that jobs which wait for the same thing count together."""
    general = _PARTICULARS.sub("", (text or "")[:1000].removeprefix("Not Running:").partition(";")[0])
    return " ".join(general.split()).rstrip(":") or None


def node_state(cpus: int | None, cpus_alloc: int | None) -> str:
    """Name how full a working node is."""
    if cpus_alloc is None:
        return "unknown"
    if cpus_alloc == 0:
        return "idle"
    return "allocated" if cpus is not None and cpus_alloc >= cpus else "mixed"
