"""Decodes what this replica's findings depend on, and little else. Every replica fetches every message."""

from functools import lru_cache

from msgspec import DecodeError, Raw, json

from nodetide_consumers.detect.subjects import SubjectOwner, node_key
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.model.gist import with_jobs_as
from nodetide_consumers.model.narrow import narrowed
from nodetide_consumers.model.others import OtherPart
from nodetide_consumers.streams.snapshot_decoder import SnapshotDecoder
from nodetide_schemas.codec import MessageDecoder
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, JobSample, Sample
from nodetide_schemas.scheduler import SnapshotPart

_EVALUATIONS_TO_LINGER = 2
_USERS_REMEMBERED = 100_000

_decode_job = json.Decoder(JobSample).decode
_job_texts = json.Decoder(narrowed(Sample, (), jobs=list[Raw])).decode


class Sieve:
    """Of a sample, the node's values and this replica's jobs are decoded. Each other job is an OtherPart."""

    def __init__(self, cluster: str, owner: SubjectOwner, interval: float, *, fleet_reads_jobs: bool) -> None:
        self._cluster, self._owner, self._interval = cluster, owner, interval
        self._fleet_reads_jobs = fleet_reads_jobs
        self._decode_whole = MessageDecoder(Sample, cluster).decode
        self._skim = MessageDecoder(with_jobs_as(OtherPart), cluster).decode
        self._wanted_until: dict[str, float] = {}
        """The nodes on which this replica has jobs, or lately had."""
        self.follow_owner()

    def follow_owner(self) -> None:
        """Call it when the share has changed."""
        owner = self._owner
        self._owns_fleet = owner.owns_fleet
        self._wants_all = owner.owns_all or (owner.owns_fleet and self._fleet_reads_jobs)
        self._owns_user = lru_cache(_USERS_REMEMBERED)(owner.owns)
        self._snapshots = SnapshotDecoder(self._cluster, None if owner.owns_all else self._owns_user)

    def part(self, value: bytes | None) -> SnapshotPart:
        return self._snapshots.decode(value)

    def sample(self, value: bytes | None, appended: int, state: ClusterState) -> Sample | None:
        """Return None, and make `state` forget the node, if nothing on it is this replica's."""
        if self._wants_all:
            return self._decode_whole(value)
        sample = self._skim(value)
        if value and sample.jobs and (places := self._own_places(sample.jobs, state)):
            texts = _job_texts(value).jobs
            try:
                for place in places:
                    sample.jobs[place] = _decode_job(texts[place])  # type: ignore[index, arg-type]
            except (DecodeError, UnicodeDecodeError):
                return self._decode_whole(value)  # which raises an error that says where the bad value is
            # Rules compare the sample in which a job was last seen with the next.
            linger = CURRENT_FOR_INTERVALS * sample.interval + _EVALUATIONS_TO_LINGER * self._interval
            self._wanted_until[sample.node] = appended + 1000 * linger
        elif not (self._owns_fleet or self._is_wanted(sample.node, appended, state)):
            self._wanted_until.pop(sample.node, None)
            state.drop_node(sample.node)
            return None
        return sample

    def forget(self, now: int) -> None:
        self._wanted_until = {node: until for node, until in self._wanted_until.items() if until >= now}

    def _own_places(self, jobs: list[JobSample], state: ClusterState) -> list[int]:
        own, others = (state.schedule.jobs, state.schedule.other_ids) if state.schedule else ({}, set())
        owns = self._owns_user
        # Until the scheduler names a job, its owner is whom the node says, and may be known only by number.
        return [
            place
            for place, job in enumerate(jobs)
            if job.id in own or ((job.user is None or owns(job.user)) and job.id not in others)
        ]

    def _is_wanted(self, host: str, appended: int, state: ClusterState) -> bool:
        if appended <= self._wanted_until.get(host, -1):
            return True
        scheduled = state.schedule.node_for(host) if state.schedule else None
        return self._owner.owns(node_key(scheduled.name if scheduled else host))
