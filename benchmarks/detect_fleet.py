"""A large simulated fleet as encoded messages, made quickly from copies of a small one."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet
from nodetide_schemas.codec import encode
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Job, Snapshot
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot

INTERVAL_S = 10
NODES_PER_COPY = 500
Queues = tuple[Literal["shared", "mpi", "gpu"], ...]
MIXED: Queues = ("shared", "mpi", "gpu")
EIGHT_JOBS_A_NODE: Queues = ("shared",)
_COPY = "~COPY~"
_PART = 99_999


class Encoded(NamedTuple):
    time_ms: int
    node: bytes | None
    """None for a part of a snapshot."""
    value: bytes


def fleet_messages(cluster: str, nodes: int, queues: Queues, start_ms: int, seconds: float) -> Iterator[Encoded]:
    """Each copy has nodes and jobs of its own. `cluster` must start with `sim-`."""
    labels = [b"c%d-" % number for number in range(nodes // NODES_PER_COPY)]
    fleet = Fleet(
        SimulateSettings(nodes=NODES_PER_COPY, queues=queues),
        cluster=cluster,
        start_ms=start_ms,
        interval=INTERVAL_S,
        poll_interval=30,
    )
    mark = _COPY.encode()
    for time_ms, message in fleet.messages(seconds):
        if isinstance(message, Sample):
            jobs = message.jobs and [replace(job, id=_COPY + job.id) for job in message.jobs]
            value = encode(replace(message, node=_COPY + message.node, jobs=jobs))
            for label in labels:
                yield Encoded(time_ms, label + message.node.encode(), value.replace(mark, label))
        elif isinstance(message, Snapshot):
            listed = [replace(node, name=_COPY + node.name) for node in message.nodes]
            marked = replace(message, nodes=listed, jobs=list(map(_marked, message.jobs)))
            parts = split_snapshot(marked, cluster, "poller", time_ms)
            values = [encode(replace(part, part=_PART, parts=len(parts) * len(labels))) for part in parts]
            copies = (value.replace(mark, label) for label in labels for value in values)
            for number, value in enumerate(copies):
                yield Encoded(time_ms, None, value.replace(b'"part":%d' % _PART, b'"part":%d' % number, 1))


def _marked(job: Job) -> Job:
    held = [replace(allocation, node=_COPY + allocation.node) for allocation in job.allocations]
    return replace(job, id=_COPY + job.id, array_id=job.array_id and _COPY + job.array_id, allocations=held)
