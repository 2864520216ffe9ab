"""Slurm's short form for lists of hosts, such as `cn[01-04,07],gpu1`."""

import re
from functools import lru_cache

from nodetide_agent.poller.schedulers.slurm.values import ABSENT, ranges

_MAX_HOSTS = 1 << 20
_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[^,\[\]])+")
_BRACKET = re.compile(r"\[([^\]]*)\]")


@lru_cache(maxsize=16_384)
def expand_hosts(hosts: str) -> tuple[str, ...]:
    """Return each name, in order, or raise ValueError."""
    if hosts in ABSENT:
        return ()
    entries = _ENTRY.findall(hosts)
    if ",".join(entries) != hosts:
        raise ValueError(f"{hosts[:80]!r} is not a list of hosts")
    names: list[str] = []
    for entry in entries:
        names += _expand_entry(entry, _MAX_HOSTS - len(names))
    return tuple(names)


def known_hosts(hosts: str | None) -> tuple[str, ...]:
    """Return the names, or none where they cannot be read. This counts no loss, so it suits a second look."""
    try:
        return expand_hosts(hosts or "")
    except ValueError:
        return ()


def _expand_entry(entry: str, room: int) -> list[str]:
    prefix, *rest = _BRACKET.split(entry)
    names = [prefix]
    for inside, suffix in zip(rest[::2], rest[1::2], strict=True):
        spans = ranges(inside)
        if len(names) * sum(map(len, spans)) > room:
            raise ValueError(f"{entry[:80]!r} names over {_MAX_HOSTS:,} hosts")
        widths = [len(part.partition("-")[0]) for part in inside.split(",")]
        numbers = [str(number).zfill(width) for span, width in zip(spans, widths, strict=True) for number in span]
        names = [f"{name}{number}{suffix}" for name in names for number in numbers]
    return names
