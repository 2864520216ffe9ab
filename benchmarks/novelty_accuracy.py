"""Score the novelty detector on labelled series, and show how much its settings matter.

Usage: python -m benchmarks.novelty_accuracy [DATA] [--quick]

DATA holds `nab/`, `nab-more/` and `smd/`, each with its series and a `labels.json` of anomaly windows (see
docs/novelty.md). Scores do not depend on the machine.
"""

from __future__ import annotations

import argparse
import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path

from benchmarks.novelty_score import Span, Tally, locate, score_series
from nodetide_consumers.detect.novelty.detector import DEFAULT_TUNING, NoveltyDetector, Tuning
from nodetide_consumers.detect.novelty.series import read_series

SMD_COLUMNS = ("cpu_r", "load_1", "mem_u", "mem_u_e")


@dataclass(frozen=True)
class Labelled:
    """One machine's columns, as (seconds, value) pairs, and the rows of its anomalies."""

    columns: list[list[tuple[float, float]]]
    spans: list[Span]

    def score(self, tuning: Tuning) -> Tally:
        """Each column has its own detector, and a row is flagged when any of them marks it."""
        flagged = []
        for column in self.columns:
            detector = NoveltyDetector(tuning=tuning)
            flagged += [row for row, point in enumerate(column) if detector.observe(*point)]
        return score_series(len(self.columns[0]), self.spans, flagged)


def load(folder: Path, columns: Iterable[str] = ("value",), seconds_per_tick: int = 1) -> list[Labelled]:
    loaded = []
    for name, windows in sorted(json.loads((folder / "labels.json").read_text()).items()):
        content = (folder / name).read_bytes()
        lines = (gzip.decompress(content) if name.endswith(".gz") else content).decode().splitlines()
        series = [list(read_series(lines, column)) for column in columns]
        pairs = [[(point.seconds * seconds_per_tick, point.value) for point in points] for points in series]
        loaded.append(Labelled(pairs, locate([point.timestamp for point in series[0]], windows)))
    return loaded


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def set_aside(series: list[Labelled], every: int) -> tuple[list[Labelled], list[Labelled]]:
    """Split series, in the order of their names, into those that the design was chosen on and those held out."""
    return [each for index, each in enumerate(series) if index % every != 1], series[1::every]


def show(label: str, series: list[Labelled], tuning: Tuning = DEFAULT_TUNING) -> None:
    tally = total(each.score(tuning) for each in series)
    found = f"{tally.detected} of {tally.windows} windows, {tally.false_alarms} false alarms"
    print(f"{label:<44}{tally.normalised():5.1f}  ({len(series)} series, {found})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/anomaly"))
    parser.add_argument("--quick", action="store_true", help="score the shipped settings only")
    arguments = parser.parse_args()
    for folder in ("nab", "nab-more", "smd"):
        if not (arguments.data / folder).is_dir():
            parser.error(f"there is no {arguments.data / folder}: docs/novelty.md says where the data comes from")
    nab = load(arguments.data / "nab")
    more, more_held_out = set_aside(load(arguments.data / "nab-more"), every=3)
    # SMD's timestamps are row numbers, one a minute.
    smd, smd_held_out = set_aside(load(arguments.data / "smd", SMD_COLUMNS, seconds_per_tick=60), every=2)
    show("nab-more, held out", more_held_out)
    show("smd, held out", smd_held_out)
    show("nab, used in the design", nab)
    show("nab-more, used in the design", more)
    show("smd, used in the design", smd)
    if arguments.quick:
        return
    show("All of NAB that was used in the design", nab + more)
    for setting in fields(Tuning):
        shipped = getattr(DEFAULT_TUNING, setting.name)
        for value in (type(shipped)(shipped / 2), shipped * 2):
            show(f"  with {setting.name} = {value}", nab + more, replace(DEFAULT_TUNING, **{setting.name: value}))


if __name__ == "__main__":
    main()
