"""What a CSV file says of each job as a whole, which takes one pass over its rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_low

from nodetide_consumers.replay.csv_rows import SampleRow
from nodetide_schemas.scheduler import Allocation, Job

# For a job that has only one row on each node, and so shows no interval.
_DEFAULT_INTERVAL_S = 60.0
_LONGEST_INTERVAL_S = 86_400.0


@dataclass(slots=True)
class JobOutline:
    record: Job
    """What a scheduler would say while it runs."""
    last_time: float
    interval: float


@dataclass(slots=True)
class _Seen:
    record: Job
    last_time: float = 0.0
    gpus: dict[str, int] = field(default_factory=dict)
    previous: dict[tuple[str, float | None], float] = field(default_factory=dict)
    """The time of the latest row of each node and each GPU."""
    gaps: Counter[float] = field(default_factory=Counter)

    def add(self, row: SampleRow) -> None:
        record, self.last_time = self.record, row.time
        record.user, record.name = record.user or row.user, record.name or row.job_name
        record.time_limit = record.time_limit or row.time_limit or None
        if row.gpus_alloc:
            self.gpus[row.node] = max(self.gpus.get(row.node, 0), int(row.gpus_alloc))
        series = row.node, row.gpu_index
        if gap := round(row.time - self.previous.get(series, row.time), 1):
            self.gaps[gap] += 1
        self.previous[series] = row.time

    def outline(self) -> JobOutline:
        self.record.allocations = [Allocation(node=node) for node in dict.fromkeys(node for node, _ in self.previous)]
        self.record.gpus = sum(self.gpus.values()) or None
        interval = median_low(self.gaps.elements()) if self.gaps else _DEFAULT_INTERVAL_S
        return JobOutline(self.record, self.last_time, min(interval, _LONGEST_INTERVAL_S))


def outline_jobs(rows: Iterable[SampleRow]) -> dict[str, JobOutline]:
    """A job starts with its first row. Its interval is the median time from one row of a node or GPU to the next."""
    jobs: dict[str, _Seen] = {}
    for row in rows:
        if row.job not in jobs:
            jobs[row.job] = _Seen(Job(id=row.job, state="running", start=round(row.time * 1000)))
        jobs[row.job].add(row)
    return {name: job.outline() for name, job in jobs.items()}
