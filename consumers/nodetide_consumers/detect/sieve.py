"""Decodes what this replica's findings depend on, and little else. Every replica fetches every message."""

from collections import defaultdict
from functools import lru_cache

from msgspec import DecodeError, Raw, json

from nodetide_consumers.detect.subjects import SubjectOwner, node_key
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.live.schedule import Schedule
from nodetide_consumers.model.gist import with_jobs_as
from nodetide_consumers.model.narrow import narrowed
from nodetide_consumers.model.others import OtherNode, OtherPart
from nodetide_consumers.streams.snapshot_decoder import SnapshotDecoder
from nodetide_runtime.transport import Message
from nodetide_schemas.codec import MessageDecoder
from nodetide_schemas.sample import CURRENT_FOR_INTERVALS, JobSample, Sample
from nodetide_schemas.scheduler import SnapshotPart

_EVALUATIONS_TO_LINGER = 2
_USERS_REMEMBERED = 100_000

_decode_job = json.Decoder(JobSample).decode
_job_texts = json.Decoder(narrowed(Sample, (), jobs=list[Raw])).decode


class Sieve:
    """A sample's node is decoded if it, or a job on it, is this replica's. Each job that is not is an OtherPart."""

    def __init__(self, cluster: str, owner: SubjectOwner, interval: float, *, fleet_reads_all: bool) -> None:
        self._cluster, self._owner, self._interval = cluster, owner, interval
        self._fleet_reads_all = fleet_reads_all
        self._decode_whole = MessageDecoder(Sample, cluster).decode
        self._decode_node = MessageDecoder(with_jobs_as(OtherPart), cluster).decode
        self._skim = MessageDecoder(OtherNode, cluster).decode
        self._wanted_until: dict[bytes | None, float] = {}
        """By a message's key, which names its node. These are not skimmed first."""
        self.follow_owner()

    def follow_owner(self) -> None:
        """Call it when the share has changed."""
        owner = self._owner
        self._owns_fleet = owner.owns_fleet
        self._wants_all = owner.owns_all or (owner.owns_fleet and self._fleet_reads_all)
        self._owns_user = lru_cache(_USERS_REMEMBERED)(owner.owns)
        self._snapshots = SnapshotDecoder(self._cluster, None if owner.owns_all else self._owns_user)
        self._schedule: Schedule | None = None
        self._own_nodes: list[str] = []
        self._known_nodes: dict[str, bool] = {}
        """Whether each of the scheduler's nodes is this replica's."""
        self._own_jobs: dict[str, list[str]] = {}
        """By the nodes that they hold or held."""

    def part(self, message: Message) -> SnapshotPart:
        return self._snapshots.decode(message.value)

    def sample(self, message: Message, state: ClusterState) -> Sample | None:
        """Return None, and make `state` forget the node, if nothing on it is this replica's."""
        value = message.value
        if self._wants_all:
            return self._decode_whole(value)
        self._follow(state.schedule)
        if message.appended > self._wanted_until.get(message.key, -1):
            skimmed = self._skim(value)
            name = self._name_of(skimmed.node)
            if not (self._owns_node(name) or self._own_places(skimmed, name)):
                if self._owns_fleet:
                    return skimmed
                state.drop_node(skimmed.node)
                return None
        sample = self._decode_node(value)
        name = self._name_of(sample.node)
        if (places := self._own_places(sample, name)) and sample.jobs and value:
            texts = _job_texts(value).jobs
            try:
                for place in places:
                    sample.jobs[place] = _decode_job(texts[place])  # type: ignore[index, arg-type]
            except (DecodeError, UnicodeDecodeError):
                return self._decode_whole(value)  # which raises an error that says where the bad value is
        if places or self._owns_node(name):
            # Rules compare the sample in which a job was last seen with the next.
            linger = CURRENT_FOR_INTERVALS * sample.interval + _EVALUATIONS_TO_LINGER * self._interval
            self._wanted_until[message.key] = message.appended + 1000 * linger
        return sample

    def expected_nodes(self, schedule: Schedule | None) -> list[str] | None:
        """Return which of the scheduler's nodes are watched here even if they are silent, or None if all are."""
        if self._owns_fleet:
            return None
        self._follow(schedule)
        return self._own_nodes

    def forget(self, now: int) -> None:
        self._wanted_until = {key: until for key, until in self._wanted_until.items() if until >= now}

    def _follow(self, schedule: Schedule | None) -> None:
        if schedule is self._schedule or schedule is None:
            self._schedule = schedule
            return
        self._schedule, known = schedule, self._known_nodes
        if known.keys() != schedule.nodes.keys():
            self._known_nodes = {name: self._owner.owns(node_key(name)) for name in schedule.nodes}
            self._own_nodes = [name for name, is_own in self._known_nodes.items() if is_own]
        self._own_jobs = defaultdict(list)
        for job in schedule.jobs.values():
            for held in job.allocations:
                self._own_jobs[held.node].append(job.id)

    def _name_of(self, host: str) -> str:
        if host in self._known_nodes or self._schedule is None:
            return host
        scheduled = self._schedule.node_for(host)
        return scheduled.name if scheduled else host

    def _owns_node(self, name: str) -> bool:
        known = self._known_nodes.get(name)
        return self._owner.owns(node_key(name)) if known is None else known

    def _own_places(self, sample: Sample, name: str) -> list[int]:
        """A job is its user's. Until the scheduler names it, that is whom the node says, who may be only a number."""
        listed, owns, schedule = self._own_jobs.get(name, ()), self._owns_user, self._schedule
        return [
            place
            for place, job in enumerate(sample.jobs or ())
            if job.id in listed
            or ((job.user is None or owns(job.user)) and not (schedule and job.id in schedule.other_ids))
        ]
