"""A site's own measurements, each under its name with a prefix, so that none can pass for one of nodetide's."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from nodetide_consumers.prometheus_text import MetricFamily, label, series
from nodetide_schemas.sample import Sample
from nodetide_schemas.series import split_series

_OUR_LABELS = ("cluster", "node")


def extra_families(labels: list[str], samples: list[Sample]) -> Iterator[MetricFamily]:
    by_name: dict[str, dict[str, float]] = defaultdict(dict)
    for node, sample in zip(labels, samples, strict=True):
        for text, value in (sample.extra or {}).items():
            if parts := _exposed(text):
                by_name[parts[0]][node + parts[1]] = value
    for name, values in sorted(by_name.items()):
        yield MetricFamily(f"nodetide_extra_{name}", "untyped", "The site's own measurement.", [series(values.items())])


@lru_cache(maxsize=65_536)
def _exposed(text: str) -> tuple[str, str] | None:
    if (parts := split_series(text)) is None:
        return None
    renamed = {f"exported_{name}" if name in _OUR_LABELS else name: value for name, value in parts[1]}
    return parts[0], "".join(f",{label(*pair)}" for pair in sorted(renamed.items()))
