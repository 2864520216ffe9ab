"""Numbers and users' text, as people should see them."""

import json
from datetime import UTC, datetime, timedelta


def printable(text: str) -> str:
    """Spell out control characters, so that no name can move a terminal's cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def percent(share: float) -> str:
    return f"{share:.0%}"


def duration(seconds: float) -> str:
    """Give the two largest units, such as `3h 05m`."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d {hour:02}h"
    if hours:
        return f"{hours}h {minute:02}m"
    return f"{minutes}m {second:02}s" if minutes else f"{second}s"


def utc_time(unix_ms: int) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=max(0, unix_ms)):%Y-%m-%d %H:%M:%S} UTC"


def size(byte_count: float) -> str:
    for unit, scale in (("PiB", 2**50), ("TiB", 2**40), ("GiB", 2**30)):
        if byte_count >= scale:
            return f"{amount(byte_count / scale)} {unit}"
    return f"{byte_count / 2**20:.0f} MiB"


def amount(value: float) -> str:
    """Give a decimal only where it tells something."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    number = amount(count)
    return f"{number} {noun}{'' if number == '1' else 's'}"


def printable_json(encoded: bytes) -> str:
    """Escape the control characters that JSON allows in its strings. The result decodes to the same values."""
    text = encoded.decode()
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
