"""Turns the rows of a CSV file into the samples and snapshots that agents and a poller would have sent."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count, groupby
from math import inf
from operator import attrgetter

from nodetide_consumers.replay.csv_jobs import JobOutline
from nodetide_consumers.replay.csv_rows import SampleRow
from nodetide_consumers.replay.playback import PastMessage
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, Gpu, JobGpu, JobSample, Sample
from nodetide_schemas.scheduler import Node, Snapshot

# A snapshot is made whenever a job starts or ends, and at least this often.
_POLL_S = 3600.0


@dataclass(slots=True)
class _Part:
    """The latest rows of one job on one node."""

    job: JobOutline
    latest: SampleRow
    own: SampleRow | None = None
    gpus: dict[float, SampleRow] = field(default_factory=dict)
    cpu_s: float | None = None
    counted_until: float = 0.0

    def add(self, row: SampleRow) -> None:
        self.latest = row
        if row.gpu_index is not None:
            self.gpus[row.gpu_index] = row
            return
        self.own = row
        if row.cpus_used is not None:
            since = self.counted_until or (self.job.record.start or 0) / 1000
            self.cpu_s, self.counted_until = (self.cpu_s or 0) + row.cpus_used * (row.time - since), row.time

    def is_current(self, row: SampleRow, now: float) -> bool:
        return now - row.time <= CURRENT_FOR_INTERVALS * self.job.interval

    def measure(self, now: float, devices: dict[str, Gpu]) -> JobSample:
        """Return the job's part of a sample, and add its GPUs to `devices`."""
        record = self.job.record
        own = self.own if self.own and self.is_current(self.own, now) else None
        held = own or self.latest
        uses = []
        for index, row in self.gpus.items():
            if self.is_current(row, now):
                uuid = f"{row.node}/{index:.0f}"
                uses.append(JobGpu(uuid=uuid, util=row.gpu_util, mem=_whole(row.gpu_mem)))
                devices[uuid] = Gpu(
                    uuid=uuid, util=row.gpu_util, power_w=row.gpu_power_w, power_limit_w=row.gpu_power_limit_w
                )
        return JobSample(
            id=record.id,
            kind="batch",
            since=record.start or 0,
            cpus=held.cpus_alloc,
            cpu_s=self.cpu_s,
            cpus_used=own.cpus_used if own else None,
            mem=_whole(own.mem) if own else None,
            mem_limit=_whole(held.mem_alloc),
            gpus=uses or None,
        )


def _whole(amount: float | None) -> int | None:
    return None if amount is None else int(amount)


class CsvStream:
    def __init__(self, cluster: str, jobs: Mapping[str, JobOutline]) -> None:
        self._cluster, self._jobs = cluster, jobs
        self._running: dict[str, JobOutline] = {}
        self._ends: list[tuple[float, str]] = []
        self._parts: dict[str, dict[str, _Part]] = {}
        self._seq = count()
        self._polled = -inf

    def events(self, rows: Iterable[SampleRow]) -> Iterator[PastMessage]:
        for now, same_time in groupby(rows, attrgetter("time")):
            yield from self._end_jobs(before=now)
            jobs_before = len(self._running)
            nodes = dict.fromkeys(map(self._add, same_time))
            if len(self._running) > jobs_before or now - self._polled >= _POLL_S:
                yield self._snapshot(now)
            yield from (self._sample(node, now) for node in nodes)
        yield from self._end_jobs(before=inf)

    def _add(self, row: SampleRow) -> str:
        job = self._jobs[row.job]
        if row.job not in self._running:
            self._running[row.job] = job
            # On average a job ends half an interval after its last sample.
            heappush(self._ends, (job.last_time + job.interval / 2, row.job))
        parts = self._parts.setdefault(row.node, {})
        if row.job not in parts:
            parts[row.job] = _Part(job, row)
        parts[row.job].add(row)
        return row.node

    def _end_jobs(self, before: float) -> Iterator[PastMessage]:
        while self._ends and self._ends[0][0] < before:
            now, name = heappop(self._ends)
            for held in self._running.pop(name).record.allocations:
                del self._parts[held.node][name]
                yield self._sample(held.node, now)
            if not self._ends or self._ends[0][0] > now:
                yield self._snapshot(now)

    def _snapshot(self, now: float) -> PastMessage:
        self._polled, at = now, round(now * 1000)
        jobs = [job.record for job in self._running.values()]
        names = dict.fromkeys(held.node for job in jobs for held in job.allocations)
        nodes = [Node(name=name, available=True) for name in names]
        return Snapshot(scheduler="csv", ts=at, interval=_POLL_S, nodes=nodes, jobs=jobs), at

    def _sample(self, node: str, now: float) -> PastMessage:
        parts = [part for part in self._parts[node].values() if part.is_current(part.latest, now)]
        devices: dict[str, Gpu] = {}
        jobs = [part.measure(now, devices) for part in parts]
        at = round(now * 1000)
        sample = Sample(
            v=1,
            cluster=self._cluster,
            node=node,
            ts=at,
            epoch="csv",
            seq=next(self._seq),
            interval=max((part.job.interval for part in parts), default=1.0),
            gpus=list(devices.values()) or None,
            jobs=jobs,
        )
        return sample, at
