"""A large simulated fleet as encoded messages, made quickly from copies of a small one."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet, FleetMessage
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Job, run_key
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import JOBS, SAMPLES, SCHEDULER, Topic

INTERVAL_S = 10
POLL_S = 30
NODES_PER_COPY = 500
Queues = tuple[Literal["shared", "mpi", "gpu"], ...]
MIXED: Queues = ("shared", "mpi", "gpu")
EIGHT_JOBS_A_NODE: Queues = ("shared",)
_COPY = "~COPY~"
_PART = 99_999


class Encoded(NamedTuple):
    time_ms: int
    topic: Topic
    key: bytes
    value: bytes


def fleet_messages(cluster: str, nodes: int, start_ms: int, seconds: float, **options: Any) -> Iterator[Encoded]:
    """Each copy has nodes, jobs and users of its own. `cluster` must start with `sim-`."""
    labels = [b"c%d-" % number for number in range(nodes // NODES_PER_COPY)]
    settings = SimulateSettings(nodes=NODES_PER_COPY, **options)
    fleet = Fleet(settings, cluster=cluster, start_ms=start_ms, interval=INTERVAL_S, poll_interval=POLL_S)
    mark = _COPY.encode()
    for time_ms, message in fleet.messages(seconds):
        topic, key, values = _template(message, cluster, time_ms, len(labels))
        copies = ((label, value) for label in labels for value in values)
        for number, (label, value) in enumerate(copies):
            copy = value.replace(mark, label)
            if topic is SCHEDULER:
                copy = copy.replace(b'"part":%d' % _PART, b'"part":%d' % number, 1)
            yield Encoded(time_ms, topic, key.encode().replace(mark, label), copy)


def _template(message: FleetMessage, cluster: str, time_ms: int, copies: int) -> tuple[Topic, str, list[bytes]]:
    """Return the topic, the key and the values, with a mark wherever the copies differ."""
    if isinstance(message, Sample):
        jobs = message.jobs and [replace(job, id=_COPY + job.id, user=f"{_COPY}{job.user}") for job in message.jobs]
        return SAMPLES, _COPY + message.node, [encode(replace(message, node=_COPY + message.node, jobs=jobs))]
    if isinstance(message, FinishedRun):
        job = _marked(message.job)
        return JOBS, run_key(job), [encode(replace(message, job=job))]
    listed = [replace(node, name=_COPY + node.name) for node in message.nodes]
    marked = replace(message, nodes=listed, jobs=list(map(_marked, message.jobs)))
    parts = split_snapshot(marked, cluster, "poller", time_ms)
    return SCHEDULER, "poller", [encode(replace(part, part=_PART, parts=len(parts) * copies)) for part in parts]


def _marked(job: Job) -> Job:
    return replace(
        job,
        id=_COPY + job.id,
        display_id=job.display_id and _COPY + job.display_id,
        array_id=job.array_id and _COPY + job.array_id,
        user=f"{_COPY}{job.user}",
        allocations=[replace(allocation, node=_COPY + allocation.node) for allocation in job.allocations],
    )
