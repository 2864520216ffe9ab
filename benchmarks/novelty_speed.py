"""Time the novelty detector for each point, and weigh it for each series."""

import random
import tracemalloc
from collections.abc import Callable
from functools import partial

from benchmarks.measure import cpu_seconds_of, parse_arguments, report
from nodetide_consumers.detect.novelty.detector import NoveltyDetector


class MovingAverage:
    """The baseline: the least that a detector in Python could do with a point."""

    def __init__(self) -> None:
        self.mean = 0.0

    def observe(self, timestamp_s: float, value: float) -> bool:
        self.mean += (value - self.mean) / 16
        return value > 2 * self.mean


def feed(observers: list[Callable[[float, float], bool]], values: list[float]) -> None:
    # Series by series within each minute, as a fleet's samples arrive, so that the caches are as cold as in use.
    for minute, value in enumerate(values):
        for observe in observers:
            observe(minute * 60.0, value)


def main() -> None:
    series, points = (300, 192) if parse_arguments(__doc__).quick else (30_000, 192)
    rng = random.Random(1)
    values = [rng.random() for _ in range(points)]
    costs, ratios = [], []
    for _ in range(3):
        detector, baseline = (
            cpu_seconds_of(partial(feed, [kind().observe for _ in range(series)], values))
            for kind in (NoveltyDetector, MovingAverage)
        )
        costs.append(detector / (series * points) * 1e6)
        ratios.append(detector / baseline)
    report(f"One point, among {series:,} series", costs, "microseconds", at_most=10)
    report("The same, against a bare moving average", ratios, "times")

    tracemalloc.start()
    detectors = [NoveltyDetector() for _ in range(100)]
    feed([detector.observe for detector in detectors], values)
    report("One series", [tracemalloc.get_traced_memory()[0] / len(detectors) / 1024], "KiB")


if __name__ == "__main__":
    main()
