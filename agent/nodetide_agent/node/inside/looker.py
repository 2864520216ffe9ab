"""Looks inside the jobs that are due, on a thread of its own, so that a stuck process delays no sample."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodetide_agent.node.inside.cgroups import read_numa_nodes
from nodetide_agent.node.inside.job_looks import JobLooks, LookTarget
from nodetide_agent.node.inside.tasks import TaskReader
from nodetide_agent.node.jobs.tracker import ListedJob
from nodetide_agent.node.source_health import describe
from nodetide_schemas.inside import Inside
from nodetide_schemas.sample import JobSample

log = logging.getLogger(__name__)

THREADS_A_MINUTE = 4096
"""The node's budget. Its jobs share it, and one that needs less than its share leaves the rest to the others."""
PATIENCE_S = 0.05
"""A look that takes longer goes out with the next sample."""
HUNG_AFTER_S = 5.0
_LEAST_SHARE = 4
_MOST_HUNG = 16

_Life = tuple[str, int]


class _Round(threading.Thread):
    def __init__(self, root: str, work: Sequence[tuple[JobLooks, LookTarget]], budget: int, now: float) -> None:
        super().__init__(name="look-inside", daemon=True)
        self._root, self._work, self._budget, self._now = root, work, budget, now
        self.reader = TaskReader(root)
        self.answers: list[tuple[_Life, Inside]] = []
        self.fault: str | None = None
        self.answered_at = time.monotonic()
        self.current: _Life | None = None
        self.is_abandoned = False

    def run(self) -> None:
        numa_nodes = read_numa_nodes(self._root)
        for looks, target in self._work:
            if self.is_abandoned:
                return
            life = self.current = target.sample.id, target.sample.since
            try:
                self.answers.append((life, looks.look(target, self._now, self.reader, self._budget, numa_nodes)))
            except Exception as error:
                log.debug("looking inside job %s failed", life[0], exc_info=True)
                self.fault = describe(error)
            self.answered_at = time.monotonic()


class Looker:
    def __init__(self, root: str) -> None:
        self._root = root
        self._jobs: dict[_Life, JobLooks] = {}
        self._round: _Round | None = None
        self._hung: list[_Round] = []
        self._error: str | None = None

    @property
    def fault(self) -> str | None:
        pids = ", ".join(str(each.reader.reading) for each in self._hung)
        return f"no answer from the kernel about process {pids}" if pids else self._error

    def add_looks(
        self, jobs: Sequence[JobSample], listed: Iterable[ListedJob], now: float, node_cpus: int | None
    ) -> None:
        """Start on the jobs that are due, and give each job the look that has been finished for it, if any."""
        answers = self._collect()
        if len(self._jobs) > len(jobs):
            self._jobs = {life: self._jobs[life] for job in jobs if (life := (job.id, job.since)) in self._jobs}
        if self._round is None and len(self._hung) < _MOST_HUNG and (work := self._due(listed, now, node_cpus)):
            self._round = _Round(self._root, work, self._budget(len(jobs)), now)
            self._round.start()
            self._round.join(PATIENCE_S)
            answers |= self._collect()
        for job in jobs if answers else ():
            job.inside = answers.get((job.id, job.since))

    def _due(self, listed: Iterable[ListedJob], now: float, node_cpus: int | None) -> list[tuple[JobLooks, LookTarget]]:
        work = []
        for job_id, sample, pids, cgroup in listed:
            looks = self._jobs.get((job_id, sample.since)) or self._jobs.setdefault((job_id, sample.since), JobLooks())
            if looks.is_due(sample, now):
                looks.plan_next(now)
                as_now = replace(sample, id=job_id, cpus=sample.cpus or node_cpus)
                readable = set(pids) - {each.reader.reading or 0 for each in self._hung} - {0}
                work.append((looks, LookTarget(as_now, readable, cgroup.folders if cgroup else None)))
        return work

    def _collect(self) -> dict[_Life, Inside]:
        if self._hung:
            self._hung = [each for each in self._hung if each.is_alive()]
        if (current := self._round) is None:
            return {}
        is_done = not current.is_alive()
        answers = dict(current.answers.pop() for _ in range(len(current.answers)))
        if is_done:
            self._round, self._error = None, current.fault
        elif time.monotonic() - current.answered_at > HUNG_AFTER_S:
            # It may wake at any time, so the job that it was reading starts afresh.
            current.is_abandoned, self._round = True, None
            self._hung.append(current)
            self._jobs = {life: looks for life, looks in self._jobs.items() if life != current.current}
        return answers

    def _budget(self, job_count: int) -> int:
        """Return the most threads to read of any one job, going by how many each had at its last look."""
        left, jobs_left = THREADS_A_MINUTE, max(1, job_count)
        for threads in sorted(looks.threads for looks in self._jobs.values() if looks.threads):
            if jobs_left == 1 or threads > left // jobs_left:
                break
            left, jobs_left = left - threads, jobs_left - 1
        return max(left // jobs_left, _LEAST_SHARE)
