"""The live cluster from slurmrestd."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from nodetide_agent.poller.schedulers.backend import SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.common.cached import Cached
from nodetide_agent.poller.schedulers.common.records import readable
from nodetide_agent.poller.schedulers.errors import NotProvided, SchedulerError, UnreadableOutput
from nodetide_agent.poller.schedulers.losses import uncounted
from nodetide_agent.poller.schedulers.slurm import json_cluster
from nodetide_agent.poller.schedulers.slurm.groups import with_allowed_users
from nodetide_agent.poller.schedulers.slurm.json_decoding import ShapeT, convert_records, decode_mended
from nodetide_agent.poller.schedulers.slurm.json_stream import read_jobs
from nodetide_agent.poller.schedulers.slurm.json_values import Envelope, Number, Shape, whole
from nodetide_agent.poller.schedulers.slurm.privacy import Hidden, busy_nodes_lack_jobs
from nodetide_agent.poller.schedulers.slurm.rest_client import RestClient
from nodetide_agent.poller.schedulers.slurm.statistics import statistics_of_json
from nodetide_schemas.scheduler import FairShare, Job, Node, Queue
from nodetide_schemas.settings.slurm import SlurmSettings

T = TypeVar("T")

# How long the controller's count of jobs is taken as evidence. It counts every 30 s, and lists ended jobs for 300 s.
_COUNT_VALID_S = 120


class _Shares(Shape):
    shares: list[msgspec.Raw] | None = None


class _Configuration(Shape):
    preempt_mode: list[str] = msgspec.field(default_factory=list, name="PreemptMode")


class _Answer(Envelope):
    slurm_conf: _Configuration = msgspec.field(default_factory=_Configuration)
    nodes: list[msgspec.Raw] | None = None
    partitions: list[msgspec.Raw] | None = None
    statistics: dict[str, Any] | None = None
    shares: _Shares | None = None


class _JobCounts(Shape):
    jobs_pending: int = 0
    jobs_running: int = 0
    job_states_ts: Number = None
    req_time: Number = None


class RestSource:
    def __init__(self, settings: SlurmSettings, limits: Commands) -> None:
        self.version: str | None = None
        self._client = RestClient(settings, limits)
        self._preempt_mode = Cached(self._read_preempt_mode)

    def sources(self) -> SchedulerSources:
        nodes = once(self._read_nodes)
        diagnostics = once(lambda: _present(self._ask("diag").statistics, "statistics"))
        return SchedulerSources(
            nodes=nodes,
            queues=self._read_queues,
            jobs=lambda: self._read_jobs(nodes, diagnostics),
            shares=self._read_shares,
            statistics=lambda: statistics_of_json(diagnostics()),
        )

    def _ask(self, route: str, optional: bool = False) -> _Answer:
        with _reading():
            answer = decode_mended(msgspec.json.Decoder(_Answer).decode, b"".join(self._client.get(route, optional)))
        answer.raise_problem()
        self.version = answer.slurm.release or self.version
        return answer

    def _read_nodes(self) -> list[Node]:
        listed = _present(self._ask("nodes").nodes, "nodes")
        return readable("slurmrestd", convert_records(listed, json_cluster.JsonNode, json_cluster.node_of_json))

    def _read_queues(self) -> list[Queue]:
        listed = _decoded(_present(self._ask("partitions").partitions, "partitions"), json_cluster.JsonPartition)
        allowed_groups = {raw.name: raw.allowed_groups or raw.groups.allowed for raw in listed}
        queues = [json_cluster.queue_of_json(raw, self._preempt_mode) for raw in listed]
        return with_allowed_users(queues, allowed_groups)

    def _read_preempt_mode(self) -> list[str]:
        """Return the cluster's PreemptMode, or nothing where slurmrestd does not show its configuration."""
        try:
            return self._ask("conf", optional=True).slurm_conf.preempt_mode
        except SchedulerError:
            return []

    def _read_shares(self) -> list[FairShare]:
        listed = self._ask("shares", optional=True).shares
        if not (listed and listed.shares):
            raise NotProvided("Slurm keeps no fair shares")
        return json_cluster.shares_of_json(_decoded(listed.shares, json_cluster.JsonShare))

    def _read_jobs(
        self, read_nodes: Callable[[], list[Node]], read_diagnostics: Callable[[], dict[str, Any]]
    ) -> list[Job]:
        # slurmrestd does not show PrivateData, so jobs are held against what was said of the cluster just before.
        user = self._client.user
        nodes, counts = list[Node](), _JobCounts()
        if user != "root":
            with contextlib.suppress(SchedulerError):
                nodes = uncounted(read_nodes)
            with contextlib.suppress(SchedulerError, msgspec.ValidationError):
                counts = msgspec.convert(read_diagnostics(), _JobCounts)
        with _reading():
            jobs, _ = read_jobs(self._client.get("jobs"), int(time.time()))
        if busy_nodes_lack_jobs(nodes, jobs) or _fewer_than_counted(jobs, counts, user):
            raise Hidden("jobs", user)
        return jobs


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UnreadableOutput(f"cannot read the answer of slurmrestd: {error}") from None


def _decoded(records: list[msgspec.Raw], shape: type[ShapeT]) -> list[ShapeT]:
    return readable("slurmrestd", convert_records(records, shape, lambda record: record))


def _present(found: T | None, what: str) -> T:
    if not found:
        raise SchedulerError(f"slurmrestd listed no {what}")
    return found


def _fewer_than_counted(jobs: list[Job], counts: _JobCounts, user: str | None) -> bool:
    """Say whether only the user's own jobs are listed, and they are fewer than the controller lately counted."""
    counted_at, now = whole(counts.job_states_ts) or 0, whole(counts.req_time) or 0
    if now - counted_at > _COUNT_VALID_S or any(job.user != user for job in jobs):
        return False
    alive_then = sum(job.count for job in jobs if job.end is None or job.end >= counted_at * 1000)
    return alive_then < counts.jobs_pending + counts.jobs_running
