"""This machine as a cluster of one node, whose jobs are its process sessions."""

import os
import threading
from typing import get_args

from msgspec.structs import replace

from nodetide_agent.node.run import node_name
from nodetide_agent.node.sampler import Sampler
from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.common.values import seconds_between
from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import Allocation, Job, Node, Queue
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.node import NodeSettings
from nodetide_schemas.version import __version__

QUEUE = "fork"

_OPTIONAL_SOURCES = list(get_args(get_args(NodeSettings.__annotations__["skip"])[0]))
_MOST_ENDED = 100_000


class ForkBackend(Backend):
    """A session is given nothing, so it has no CPUs or memory to waste and no core-hours: it has only what it used."""

    version = __version__

    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        self._sampler: Sampler | None = None
        self._lock = threading.Lock()
        self._running: dict[tuple[str, int], Job] = {}
        self._ended: list[Job] = []

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return True

    def sources(self) -> SchedulerSources:
        sample = once(self._sample)
        return SchedulerSources(
            nodes=lambda: [_node(sample())],
            queues=lambda: [Queue(name=QUEUE, available=True, default=True, preemption=False)],
            jobs=lambda: self._jobs(sample()),
        )

    def finished_runs(self, since: int, until: int) -> list[Job]:
        """Give the sessions that were seen and are now gone. Nothing records those that came and went between polls."""
        with self._lock:
            self._ended = [run for run in self._ended[-_MOST_ENDED:] if (run.end or 0) >= since]
            return list(self._ended)

    def _sample(self) -> Sample:
        with self._lock:
            if self._sampler is None:
                sessions_only = replace(self.settings.node, jobs="sessions", skip=_OPTIONAL_SOURCES)
                self._sampler = Sampler(replace(self.settings, node=sessions_only), node_name(self.settings))
            return self._sampler.take("fork", 0)

    def _jobs(self, sample: Sample) -> list[Job]:
        if sample.jobs is None:
            raise SchedulerError(f"cannot list the processes in {os.path.join(self.settings.node.root, 'proc')}")
        with self._lock:
            before = self._running
            self._running = {(s.id, s.since): _job(s, sample, before.get((s.id, s.since))) for s in sample.jobs}
            if sample.jobs_omitted:
                self._running = before | self._running  # What is missing may still be running.
            self._ended += [_ended(job) for key, job in before.items() if key not in self._running]
            return [self._running[session.id, session.since] for session in sample.jobs]


def _node(sample: Sample) -> Node:
    system = os.uname()
    return Node(
        name=sample.node,
        available=True,
        queues=[QUEUE],
        cpus=sample.cpus,
        mem=sample.mem_total,
        swap=sample.swap_total,
        load=sample.load[0] if sample.load else None,
        os=f"{system.sysname} {system.release}",
        arch=system.machine,
    )


def _job(session: JobSample, sample: Sample, before: Job | None) -> Job:
    peaks = (session.mem, before.mem_peak if before else None)
    return Job(
        id=session.id,
        name=session.name,
        user=session.user or (None if session.uid is None else str(session.uid)),
        uid=session.uid,
        queues=[QUEUE],
        state="running",
        submit=session.since,
        start=session.since,
        time_used=seconds_between(session.since, sample.ts),
        nodes=1,
        node_list=sample.node,
        allocations=[Allocation(node=sample.node)],
        cpu_s=session.cpu_s,
        mem_peak=max((peak for peak in peaks if peak is not None), default=None),
    )


def _ended(job: Job) -> Job:
    """End a session when it was last seen. How it ended is not known."""
    return replace(job, state="completed", end=(job.start or 0) + round((job.time_used or 0) * 1000))
