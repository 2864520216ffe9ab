"""The fold. It keeps only the newest of everything, and leaves all sums to the views that are asked for."""

import math
from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.live.view import ClusterView
from nodetide_consumers.model.joined import KeptLook, Reading
from nodetide_consumers.model.name_clash import was_running_at
from nodetide_consumers.model.timing import taken_at
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Snapshot, SnapshotPart
from nodetide_schemas.snapshot_parts import SnapshotAssembler

DEFAULT_MAX_NODES = 200_000
FORGET_AFTER_MS = 24 * 3_600_000

_inside_of = attrgetter("inside")


class ClusterState:
    """The newest sample of each node and the newest whole snapshot. It reads no clock.

    One thread may fold while others take views. All times are the broker's, in milliseconds.
    """

    def __init__(self, max_nodes: int = DEFAULT_MAX_NODES) -> None:
        self._max_nodes = max_nodes
        self._readings: dict[str, Reading] = {}
        self._usual_sources: dict[int, dict[str, str]] = {}
        self._assembler = SnapshotAssembler()
        self.schedule: Schedule | None = None
        self.first_heard = math.inf
        """When the first sample came."""
        self.shortest_interval = math.inf
        self.samples_refused = 0
        """Samples from new nodes that were left out because `max_nodes` are known."""

    def add_sample(self, sample: Sample, appended: int, encoded: bytes | None = None) -> Reading | None:
        """Return the node's new reading, or None if the sample is a repeat, a backlog or refused.

        If the message is given as `encoded`, that is kept in the sample's place, and `sample` may be CheckedWithLooks.
        A sample is some 300 objects: held for an interval they scatter over the heap, and freeing them then costs more
        than decoding one sample in three a second time.
        """
        taken = taken_at(sample, appended)
        held = self._readings.get(sample.node)
        if held is None:
            if len(self._readings) >= self._max_nodes:
                self.samples_refused += 1
                return None
            self.first_heard = min(self.first_heard, appended)
            self.shortest_interval = min(self.shortest_interval, sample.interval)
        elif not _is_newer(sample, taken, held):
            # An old sample still tells the spool's state at the time of its sending.
            if sample.delivery is not None:
                self._readings[sample.node] = replace(held, delivery=sample.delivery)
            return None
        reading = self._readings[sample.node] = Reading(
            encoded or sample,
            sample.node,
            sample.ts,
            taken,
            sample.delivery,
            sample.epoch,
            sample.seq,
            sample.interval,
            sample.prior_boot,
        )
        if encoded is None and (sources := sample.sources):
            # Most nodes say the same here, and it is a third of what is kept of a node.
            usual = self._usual_sources.get(len(sources))
            sample.sources = self._usual_sources[len(sources)] = usual if usual and usual == sources else sources
        reading.looks = held.looks if held else None
        if sample.jobs and any(map(_inside_of, sample.jobs)):
            reading.looks = _with_new_looks(sample.jobs, reading, as_bytes=encoded is not None)
        if held is not None and (held.rival is not None or held.epoch != sample.epoch):
            reading.rival = _rival(sample, taken, held)
            self.shortest_interval = min(self.shortest_interval, sample.interval)
        return reading

    def add_part(self, part: SnapshotPart, appended: int) -> Schedule | None:
        """Return the new schedule if this part completes a snapshot that is the newest."""
        snapshot = self._assembler.add(part)
        return None if snapshot is None else self.add_snapshot(snapshot, taken_at(part, appended))

    def add_snapshot(self, snapshot: Snapshot, taken: int) -> Schedule | None:
        if self.schedule is not None and taken < self.schedule.taken:
            return None
        self.schedule = Schedule(snapshot, taken, self.schedule)
        return self.schedule

    def drop_node(self, host: str) -> None:
        self._readings.pop(host, None)

    def forget(self, now: int) -> None:
        """Drop nodes and a snapshot that have been silent for a day. Call it now and then, from the folding thread."""
        oldest = now - FORGET_AFTER_MS
        for node in [node for node, reading in self._readings.items() if reading.taken < oldest]:
            del self._readings[node]
        if self.schedule is not None and self.schedule.taken < oldest:
            self.schedule = None

    def forget_future(self, after: int) -> None:
        """Drop what is stamped later than `after`. Once the broker's clock has stepped back, it would never expire."""
        for node in [node for node, reading in self._readings.items() if reading.taken > after]:
            del self._readings[node]
        if self.schedule is not None and self.schedule.taken > after:
            self.schedule = None

    def view(self, now: int, expected: Iterable[str] | None = None) -> ClusterView:
        """Return the cluster as it is at `now`. Later folding does not change the view."""
        return ClusterView(self._readings.copy(), self.schedule, now, expected)


def _with_new_looks(jobs: list[JobSample], reading: Reading, *, as_bytes: bool) -> dict[str, KeptLook]:
    before, looks = reading.looks or {}, {}
    for job in jobs:
        if job.inside is not None:
            looks[job.id] = KeptLook(encode(job.inside) if as_bytes else job.inside, job.since, reading.taken)
        elif job.id in before:
            looks[job.id] = before[job.id]
    return looks


def _rival(sample: Sample, taken: int, held: Reading) -> Reading | None:
    is_rival = held.epoch != sample.epoch and was_running_at(sample, taken, held.taken)
    rival = replace(held, rival=None) if is_rival else held.rival
    return rival if rival is not None and rival.is_current(taken) else None


def _is_newer(sample: Sample, taken: int, held: Reading) -> bool:
    if sample.prior_boot != held.prior_boot:
        return held.prior_boot
    if sample.epoch == held.epoch:
        # One wild `seq` must not hide every later sample. A repeat or a backlog was never taken after the one held.
        return sample.seq > held.seq or (sample.seq < held.seq and taken - held.taken > 1000 * sample.interval / 2)
    return taken > held.taken
