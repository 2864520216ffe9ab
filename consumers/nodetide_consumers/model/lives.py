"""A job's lives on its nodes, and the rule that joins them to its runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from nodetide_consumers.model.arithmetic import highest, ratio, storable_total
from nodetide_consumers.model.measures import MEASURES, columns_of
from nodetide_consumers.model.run_figures import MeasuredPart, MeasuredRun, measured_run
from nodetide_schemas.history import Usage

Span = tuple[int, int | None]
"""A run's start, which is 0 if it never ran, and its end, which is None while it runs."""

JOIN_TOLERANCE_MS = 300_000
# GPU use is unknown mostly while a device is busy, so the mean of only a part of the samples would be too low.
_LEAST_GPU_COVERAGE = 0.9

_SUMMARIES = [(summary, columns_of(measure, summary)) for measure in MEASURES for summary in measure.run]
VALUE_COLUMNS = [column for _, columns in _SUMMARIES for column in columns]
"""The columns of `job_lives` that are in `Life.values`, in its order."""
_PLACES = {column: place for place, column in enumerate(VALUE_COLUMNS)}
_run_figures = itemgetter(*(_PLACES[name] for name in MeasuredPart._fields[2:]))


class Life(NamedTuple):
    """One job on one node, from its cgroup's creation to its removal: a row of `job_lives`."""

    job: str
    node: str
    since: int
    user_name: str | None
    name: str | None
    interval_s: float
    first_taken: int
    last_taken: int
    samples: int
    values: tuple[Any, ...]


def join_lives(lives: Iterable[Life], runs: Sequence[Span]) -> dict[int | None, list[Life]]:
    """Group one job id's lives by the index of the run that is nearest to the middle of their samples, or None."""
    joined = defaultdict(list)
    for life in lives:
        joined[nearest_run((life.first_taken + life.last_taken) // 2, runs)].append(life)
    return joined


def nearest_run(time: int, runs: Sequence[Span]) -> int | None:
    """Return the index of the run that is nearest to a time, or of the later of two that are as near.

    A run more than five minutes away, or one that never started, is not a candidate.
    """
    candidates = [
        (distance, -start, index)
        for index, (start, end) in enumerate(runs)
        if start and (distance := max(0, start - time, 0 if end is None else time - end)) <= JOIN_TOLERANCE_MS
    ]
    return min(candidates)[2] if candidates else None


def split_unjoined(lives: Iterable[Life]) -> list[list[Life]]:
    """Group lives that have no run into the runs that they suggest: those that overlap in time go together."""
    groups: list[list[Life]] = []
    end = 0.0
    nodes: set[str] = set()
    for life in sorted(lives, key=lambda life: life.first_taken):
        if not groups or life.first_taken > end or life.node in nodes:
            groups.append([])
            end, nodes = 0.0, set()
        groups[-1].append(life)
        nodes.add(life.node)
        end = max(end, life.last_taken + life.interval_s * 1000)  # nodes take their samples at different moments
    return groups


def measured_in(lives: Sequence[Life]) -> MeasuredRun:
    run = measured_run([MeasuredPart(life.node, life.last_taken, *_run_figures(life.values)) for life in lives])
    since = min((max(0, life.first_taken - int(life.interval_s * 1000)) for life in lives), default=None)
    run = run._replace(since=since)
    if run.gpu_s is None:
        return run
    means = [gpu_figures(usage)[1] for usage in usage_by_node(lives).values()]
    return run if None in means else run._replace(gpus_used=storable_total(means))


def sampled_span(usage: Usage) -> float:
    # Each sample stands for the interval before it, so the first and last span one interval too few.
    return (usage.last_taken - usage.first_taken) / 1000 * usage.samples / max(1, usage.samples - 1)


def gpu_figures(usage: Usage) -> tuple[int | None, float | None]:
    """Return how many GPUs a run had processes on, and the mean of their summed utilisation."""
    if usage.gpu_samples is None:  # 0.1.0 stored only the GPU time
        return usage.gpus, ratio(usage.gpu_s, sampled_span(usage))
    if usage.gpu_samples < usage.samples * _LEAST_GPU_COVERAGE:
        return usage.gpus or None, None
    return usage.gpus, usage.gpus_used


def usage_by_node(lives: Iterable[Life]) -> dict[str, Usage]:
    by_node = defaultdict(list)
    for life in lives:
        by_node[life.node].append(life)
    return {node: _usage(their_lives) for node, their_lives in sorted(by_node.items())}


def _usage(lives: Sequence[Life]) -> Usage:
    """One node's lives follow each other, so their counters add up and their peaks do not."""
    stored = dict(zip(VALUE_COLUMNS, zip(*(life.values for life in lives), strict=True), strict=True))
    usage = Usage(**_period(lives), gpu_samples=storable_total(stored["gpus_used_n"]))
    for summary, columns in _SUMMARIES:
        values = stored[columns[0]]
        if summary.how == "mean":
            count = storable_total(stored[columns[1]])
            value = sum(filter(None, values)) / count if count else None
        else:
            value = highest(values) if summary.how == "peak" else storable_total(values)
        setattr(usage, summary.name, value)
    return usage


def total_usage(by_node: dict[str, Usage]) -> Usage | None:
    parts = list(by_node.values())
    if len(parts) <= 1:
        return parts[0] if parts else None
    usage = Usage(**_period(parts))
    for name in ("gpu_samples", *(summary.name for summary, _ in _SUMMARIES)):
        setattr(usage, name, storable_total(getattr(part, name) for part in parts))
    return usage


def _period(parts: Sequence[Life | Usage]) -> dict[str, Any]:
    return {
        "first_taken": min(part.first_taken for part in parts),
        "last_taken": max(part.last_taken for part in parts),
        "samples": int(sum(part.samples for part in parts)),
    }
