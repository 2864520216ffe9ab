"""A series as Prometheus writes it: `name` or `name{label="value"}`. The keys of a sample's `extra` are such text."""

import re
from functools import lru_cache

Labels = tuple[tuple[str, str], ...]

_VALUE = r'"((?:[^"\\\n\0]|\\[\\"n])*)"'
_LABEL = re.compile(rf"[ \t]*([A-Za-z_]\w*)[ \t]*=[ \t]*{_VALUE}[ \t]*(?:,[ \t]*|$)", re.ASCII)
_SERIES = re.compile(r"([A-Za-z_:][\w:]*)[ \t]*(?:\{(.*)\})?", re.ASCII)
_ESCAPE = re.compile(r"\\(.)")


def label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'


@lru_cache(maxsize=4096)
def split_series(text: str) -> tuple[str, Labels] | None:
    """Return the name and the sorted labels, or None if it is no series. As in Prometheus, an empty label is absent."""
    if not (series := _SERIES.fullmatch(text)):
        return None
    labels, rest = {}, (series[2] or "").strip()
    while rest:
        found = _LABEL.match(rest)
        if not found or found[1] in labels or found[1].startswith("__"):
            return None
        labels[found[1]] = _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], found[2])
        rest = rest[found.end() :]
    return series[1], tuple(sorted(pair for pair in labels.items() if pair[1]))


def join_series(name: str, labels: Labels) -> str:
    return f"{name}{{{','.join(label(*pair) for pair in labels)}}}" if labels else name
