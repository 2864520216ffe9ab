"""Numbers, times and lists as Slurm prints them. Each parser raises ValueError for what it cannot read."""

import re
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

MIB = 1 << 20
NO_VALUE = 0xFFFFFFFE
"""Slurm's "unset" in 32 bits. One more is its "unlimited"."""

ABSENT = frozenset(
    {"", "N/A", "n/a", "None", "NONE", "none", "(null)", "Unknown", "None assigned", "INVALID", "NOT_SET"}
    | {"UNLIMITED", "infinite", "INFINITE", "Partition_Limit"}
)

_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)")
_UNITS: dict[str, int] = {unit: 1024**power for power, unit in enumerate("KMGTP", 1)}
_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d)[-/.](\d\d)[T ](\d\d?)(:\d\d:\d\d.*)")
_DOTTED_DAY_FIRST = re.compile(r"(\d\d)\.(\d\d)\.(\d{4})[T ](\d\d?)(:\d\d:\d\d.*)")
_LAST_SECOND = 253_402_300_799
_OUT_OF_MEMORY_MARK = 125


def text(value: str | None) -> str | None:
    return None if value in ABSENT else value


def name_list(value: str) -> list[str]:
    return [] if value in ABSENT else value.split(",")


def count(value: str) -> int | None:
    """Read a 32-bit count. A range, as a pending job's `2-4` nodes, gives its least."""
    if value in ABSENT:
        return None
    number = int(value) if value.isdecimal() else size(value.partition("-")[0])
    return number if number is not None and number < NO_VALUE else None


def size(value: str, unit: int = 1) -> int | None:
    """Read `62.50G` or `300`. `unit` is what a bare number counts."""
    if value in ABSENT:
        return None
    if not (match := _SIZE.fullmatch(value)):
        raise ValueError(f"{value[:40]!r} is not a number")
    number: float = int(match[1]) if match[1].isdecimal() else float(match[1][:300])
    return round(number * (_UNITS[match[2]] if match[2] else unit))


def mebibytes(value: str) -> int | None:
    """Read a size in which a bare number counts MiB."""
    return size(value, MIB)


def decimal(value: str) -> float | None:
    return None if value in ABSENT else float(value)


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    """Read `[days-][hours:]minutes:seconds` as seconds."""
    if value in ABSENT:
        return None
    if not (match := _DURATION.fullmatch(value)):
        raise ValueError(f"{value[:40]!r} is not a duration such as 1-02:03:04")
    days, hours, minutes, seconds = match.groups("0")
    return ((float(days) * 24 + float(hours)) * 60 + float(minutes)) * 60 + float(seconds.replace(",", "."))


def minutes(number: int | None) -> float | None:
    """Turn a time limit into seconds."""
    return number * 60.0 if number and number < NO_VALUE else None


def epoch_ms(seconds: int | None) -> int | None:
    return seconds * 1000 if seconds and 0 < seconds < NO_VALUE else None


def moment(value: str, zone: tzinfo | None = None, not_before: float | None = None) -> int | None:
    """Read Unix seconds or a date and time. `not_before` settles the hour that a clock change repeats."""
    if value.isdecimal():
        if int(value) > _LAST_SECOND:
            raise ValueError(f"{value[:40]!r} is too large for a time in seconds")
        return epoch_ms(int(value))
    if value in ABSENT:
        return None
    try:
        when = datetime.fromisoformat(_as_iso(value))
        when = when if when.tzinfo else when.replace(tzinfo=zone)
        seconds = when.timestamp()
        if not_before and seconds * 1000 < not_before:
            seconds = max(seconds, when.replace(fold=1).timestamp())
    except (ValueError, OverflowError):
        raise ValueError(
            f"{value[:40]!r} is not a time such as 2026-12-25T11:32:44 or Unix seconds: "
            "save the output with SLURM_TIME_FORMAT=%s"
        ) from None
    return epoch_ms(int(seconds))


def _as_iso(value: str) -> str:
    # Dates with slashes and the year last are refused: day and month cannot be told apart.
    if match := _YEAR_FIRST.fullmatch(value):
        year, month, day, hour, rest = match.groups()
    elif match := _DOTTED_DAY_FIRST.fullmatch(value):
        day, month, year, hour, rest = match.groups()
    else:
        raise ValueError
    return f"{year}-{month}-{day}T{hour:0>2}{rest}"


def ranges(value: str) -> list[range]:
    """Read `1-10:3,20`."""
    found = []
    for part in value.split(","):
        if not (match := _RANGE.fullmatch(part)):
            cure = ": save the output with SLURM_BITSTR_LEN=0" if "..." in part else ""
            raise ValueError(f"{value[:80]!r} is not a whole list of numbers{cure}")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last <= NO_VALUE:
            raise ValueError(f"{part[:40]!r} is not a range")
        found.append(range(first, last + 1, int(match[3] or 1)))
    return found


def task_ranges(tasks: str) -> list[range]:
    """Read the tasks of a folded array, such as `1-10:3,20%2`."""
    return ranges(tasks.partition("%")[0])


def tasks_of_mask(mask: str) -> str:
    """Write the database's hexadecimal mask of array tasks as ranges."""
    runs = re.finditer("1+", f"{int(mask, 16):b}"[::-1])
    return ",".join(f"{run.start()}-{run.end() - 1}" if len(run[0]) > 1 else str(run.start()) for run in runs)


class Exit(NamedTuple):
    code: int | None = None
    signal: int | None = None
    is_out_of_memory: bool = False


@lru_cache(maxsize=1024)
def exit_of_status(status: int | None) -> Exit:
    """Split a wait(2) status into an exit code and a signal."""
    if status is None or not 0 <= status < NO_VALUE:
        return Exit()
    return _exit(0, status & 0x7F) if status & 0x7F else Exit(status >> 8 & 0xFF)


def exit_of_text(value: str) -> Exit:
    """Read `code:signal`."""
    if value in ABSENT:
        return Exit()
    code, _, signal = value.partition(":")
    if not (code.isdecimal() and signal.isdecimal()):
        raise ValueError(f"{value[:40]!r} is not an exit code such as 0:0")
    return _exit(int(code), int(signal))


def exit_of_squeue(value: str) -> Exit:
    """Read squeue's `exit_code`, which is a wait(2) status up to Slurm 22.05 and `code:signal` from 23.02."""
    return exit_of_text(value) if ":" in value else exit_of_status(count(value))


def _exit(code: int, signal: int) -> Exit:
    # Slurm marks an out-of-memory end with a number that is no signal.
    return Exit(code, None, True) if signal == _OUT_OF_MEMORY_MARK else Exit(code, signal or None)
