"""A job's lives on its nodes, and the rule that joins them to its runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from nodetide_consumers.store import aggregates as m
from nodetide_consumers.store.database import LARGEST_INTEGER, Database
from nodetide_schemas.history import Usage

Span = tuple[int, int | None]
"""A run's start, which is 0 if it never ran, and its end, which is None while it runs."""

JOIN_TOLERANCE_MS = 300_000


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
    cpus_used_sum: float | None
    cpus_used_n: int
    mem_sum: float | None
    mem_n: int
    cpu_s: float | None
    oom_kills: int | None
    io_read: int | None
    io_write: int | None
    gpu_s: float | None
    energy_j: float | None
    cpus: float | None
    cpus_used_peak: float | None
    mem_peak: int | None
    mem_anon_peak: int | None
    mem_shared_peak: int | None
    mem_cache_peak: int | None
    mem_kernel_peak: int | None
    mem_limit: int | None
    gpus: int | None
    gpu_mem_peak: int | None


# One node's lives follow each other, so their counters add up and their peaks do not.
_COUNTERS = Life._fields[Life._fields.index("cpu_s") : Life._fields.index("cpus")]
_PEAKS = Life._fields[Life._fields.index("cpus") :]
_BY_COLUMN = {measure.column: measure for measure in m.LIFE_MEASURES}
_MEASURES = [_BY_COLUMN[name] for name in Life._fields[3:]]


def read_lives(db: Database, cluster: str, job_ids: Collection[str]) -> dict[str, list[Life]]:
    """Return each job's lives, including the samples that are not yet rolled up."""
    wanted, ids = db.one_of(job_ids)
    stored = f"FROM job_lives WHERE cluster = ? AND job {wanted}"
    (oldest_pending,) = db.query("SELECT MIN(first_taken) FROM pending_batches WHERE cluster = ?", (cluster,))[0]
    if oldest_pending is None:
        rows = db.query(f"SELECT job, node, since, {m.names(_MEASURES)} {stored}", (cluster, ids))
    else:
        rows = db.query(
            f"SELECT job, node, since, {m.merged(_MEASURES)} FROM ("
            f"SELECT job, node, since, {m.names(_MEASURES)} {stored}"
            f" UNION ALL SELECT job, node, since, {m.of_raw(_MEASURES)} FROM job_samples"
            f" WHERE cluster = ? AND job {wanted} AND taken >= ? AND {m.PENDING} GROUP BY 1, 2, 3"
            ") AS parts GROUP BY job, node, since",
            (cluster, ids, cluster, ids, oldest_pending),
        )
    lives = defaultdict(list)
    for row in rows:
        lives[row[0]].append(Life._make(row))
    return lives


def join_lives(lives: Iterable[Life], runs: Sequence[Span]) -> dict[int | None, list[Life]]:
    """Group one job id's lives by the index of their run, or under None.

    A life belongs to the run that is nearest in time to the middle of its samples, and to the later of two that are
    as near. A run more than five minutes away, or one that never started, is not a candidate.
    """
    joined = defaultdict(list)
    for life in lives:
        middle = (life.first_taken + life.last_taken) // 2
        candidates = [
            (distance, -start, index)
            for index, (start, end) in enumerate(runs)
            if start and (distance := max(0, start - middle, 0 if end is None else middle - end)) <= JOIN_TOLERANCE_MS
        ]
        joined[min(candidates)[2] if candidates else None].append(life)
    return joined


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


def usage_by_node(lives: Iterable[Life]) -> dict[str, Usage]:
    by_node = defaultdict(list)
    for life in lives:
        by_node[life.node].append(life)
    return {
        node: Usage(
            **_period(parts),
            **_combine(parts, _COUNTERS, sum),
            **_combine(parts, _PEAKS, max),
            cpus_used=_mean([(life.cpus_used_sum, life.cpus_used_n) for life in parts]),
            mem_mean=_mean([(life.mem_sum, life.mem_n) for life in parts]),
        )
        for node, parts in sorted(by_node.items())
    }


def total_usage(by_node: dict[str, Usage]) -> Usage | None:
    parts = list(by_node.values())
    if len(parts) <= 1:
        return parts[0] if parts else None
    return Usage(**_period(parts), **_combine(parts, (*_COUNTERS, *_PEAKS, "cpus_used", "mem_mean"), sum))


def _period(parts: Sequence[Life | Usage]) -> dict[str, Any]:
    return {
        "first_taken": min(part.first_taken for part in parts),
        "last_taken": max(part.last_taken for part in parts),
        "samples": int(sum(part.samples for part in parts)),
    }


def _combine(parts: Sequence[Life | Usage], names: Iterable[str], how: Callable[[list[Any]], Any]) -> dict[str, Any]:
    combined = {}
    for name in names:
        if known := [value for part in parts if (value := getattr(part, name)) is not None]:
            combined[name] = min(how(known), LARGEST_INTEGER)
    return combined


def _mean(parts: list[tuple[float | None, int]]) -> float | None:
    count = sum(count for _, count in parts)
    return sum(total or 0.0 for total, _ in parts) / count if count else None
