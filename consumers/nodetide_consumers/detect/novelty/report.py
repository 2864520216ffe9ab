"""Write the detector's verdict on each point of a series as CSV."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from math import inf, isfinite
from typing import TextIO

from nodetide_consumers.detect.novelty.detector import WARM_UP_POINTS, NoveltyDetector
from nodetide_consumers.detect.novelty.series import Point, SeriesError


def write_flags(points: Iterable[Point], output: TextIO) -> list[str]:
    """Write `timestamp,flagged` for every point, and return any reasons to doubt the result."""
    detector = NoveltyDetector()
    writer = csv.writer(output, lineterminator="\n")
    rows = known = steps_back = first_step_back = 0
    previous = -inf
    for point in points:
        if not rows:
            writer.writerow(("timestamp", "flagged"))
        writer.writerow((point.timestamp, int(detector.observe(point.seconds, point.value))))
        rows += 1
        known += isfinite(point.value)
        if point.seconds < previous:
            steps_back += 1
            first_step_back = first_step_back or point.line
        previous = point.seconds
    if not rows:
        raise SeriesError("there are no rows under the header")

    warnings = []
    if known <= WARM_UP_POINTS:
        warnings.append(f"nothing could be marked: the first {WARM_UP_POINTS} values are for learning, of {known} here")
    if steps_back:
        warnings.append(
            f"time goes backwards in {steps_back} of {rows} rows, first at line {first_step_back}; "
            "rows are judged in the order given, so sort them oldest first"
        )
    return warnings
