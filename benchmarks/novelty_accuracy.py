"""Score the novelty detector on labelled series, and choose its settings by cross-validation.

Usage: python -m benchmarks.novelty_accuracy [DATA] [--quick]

DATA holds `nab/` and `smd/`, each with its series and a `labels.json` of anomaly windows (see docs/novelty.md).
Scores do not depend on the machine.
"""

from __future__ import annotations

import argparse
import gzip
import json
import random
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks.novelty_score import Span, Tally, locate, score_series
from nodetide_consumers.detect.novelty.detector import DEFAULT_TUNING, NoveltyDetector, Tuning
from nodetide_consumers.detect.novelty.series import read_series

GRID = [Tuning(*values) for values in product((0.1, 0.2, 0.3, 0.4), (512, 1024, 2048), (16, 32, 64))]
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
    for name, windows in json.loads((folder / "labels.json").read_text()).items():
        content = (folder / name).read_bytes()
        lines = (gzip.decompress(content) if name.endswith(".gz") else content).decode().splitlines()
        series = [list(read_series(lines, column)) for column in columns]
        pairs = [[(point.seconds * seconds_per_tick, point.value) for point in points] for points in series]
        loaded.append(Labelled(pairs, locate([point.timestamp for point in series[0]], windows)))
    return loaded


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def best_on(table: dict[Tuning, list[Tally]], training: set[int]) -> Tuning:
    return max(table, key=lambda tuning: sum(table[tuning][index].raw for index in training))


def cross_validate(table: dict[Tuning, list[Tally]], folds: list[list[int]]) -> Tally:
    """Score each fold of series with the settings that did best on all the others."""
    everything = {index for fold in folds for index in fold}
    return total(table[best_on(table, everything - set(fold))][index] for fold in folds for index in fold)


def show(label: str, tally: Tally) -> None:
    found = f"{tally.detected} of {tally.windows} windows, {tally.false_alarms} false alarms"
    print(f"{label:<44}{tally.normalised():5.1f}  ({found})")


def show_choice(nab: list[Labelled]) -> None:
    table = {tuning: [series.score(tuning) for series in nab] for tuning in GRID}
    indices = list(range(len(nab)))
    show("NAB, each series left out in turn", cross_validate(table, [[index] for index in indices]))
    shuffles = [random.Random(seed).sample(indices, len(indices)) for seed in range(200)]
    scores = [cross_validate(table, [order[fold::3] for fold in range(3)]).normalised() for order in shuffles]
    deciles = statistics.quantiles(scores, n=10)
    print(f"{'NAB, 3 folds, median of 200 shuffles':<44}{deciles[4]:5.1f}  (80% in {deciles[0]:.1f}-{deciles[8]:.1f})")
    grid = sorted(total(tallies).normalised() for tallies in table.values())
    print(f"{'NAB, median of the grid':<44}{statistics.median(grid):5.1f}  ({grid[0]:.1f}-{grid[-1]:.1f})")
    print(f"Best on all series: {best_on(table, set(indices))}\nShipped:            {DEFAULT_TUNING}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/anomaly"))
    parser.add_argument("--quick", action="store_true", help="score the shipped settings only")
    arguments = parser.parse_args()
    if not (arguments.data / "nab").is_dir():
        parser.error(f"there is no {arguments.data / 'nab'}: docs/novelty.md says where the data comes from")
    nab = load(arguments.data / "nab")
    show("NAB, shipped settings", total(series.score(DEFAULT_TUNING) for series in nab))
    if not arguments.quick:
        show_choice(nab)
    # SMD's timestamps are row numbers, one a minute.
    smd = load(arguments.data / "smd", SMD_COLUMNS, seconds_per_tick=60)
    show("SMD, shipped settings, any of four columns", total(machine.score(DEFAULT_TUNING) for machine in smd))
    for index, name in enumerate(SMD_COLUMNS):
        alone = (Labelled([machine.columns[index]], machine.spans) for machine in smd)
        show(f"SMD, {name} alone", total(machine.score(DEFAULT_TUNING) for machine in alone))


if __name__ == "__main__":
    main()
