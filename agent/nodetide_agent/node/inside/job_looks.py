"""The looks inside one life of one job, each of which is compared with the one before."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nodetide_agent.node.inside import cgroups
from nodetide_agent.node.inside.activity import Interval, add_activity, newest_start
from nodetide_agent.node.inside.rounding import short
from nodetide_agent.node.inside.tasks import TaskReader, some_of_ids
from nodetide_agent.node.jobs.cgroup_job import CgroupFolders
from nodetide_schemas.inside import Inside
from nodetide_schemas.sample import JobSample

# The second look gives the first rates, and the third soon shows the job past its start-up.
_FIRST_GAPS_S = (0.0, 0.5, 15.0)
_GAP_S = 55.0
# Every cause that a look can show changes a job's use of CPUs as it sets in, so a steady job can wait a little longer.
_STEADY_GAP_S = 85.0


class LookTarget(NamedTuple):
    sample: JobSample
    pids: Collection[int]
    folders: CgroupFolders | None


class JobLooks:
    def __init__(self) -> None:
        self._looks = 0
        self._planned_at = float("-inf")
        self._recent_use: tuple[float | None, float | None] = None, None
        """The CPUs that it used in each of the last two looks."""
        self.threads = 0
        """How many it had at the last look."""
        self._interval = Interval({}, 0.0, 0)
        self._at: float | None = None
        self._cpu_s: float | None = None
        self._step_times: dict[str, float] = {}
        self._periods: tuple[int, int] | None = None

    def is_due(self, sample: JobSample, now: float) -> bool:
        waited = now - self._planned_at
        if self._looks < len(_FIRST_GAPS_S):
            return waited >= _FIRST_GAPS_S[self._looks]
        return waited >= _GAP_S and (waited >= _STEADY_GAP_S or not _are_alike([*self._recent_use, sample.cpus_used]))

    def plan_next(self, now: float) -> None:
        self._looks, self._planned_at = self._looks + 1, now

    def look(
        self, target: LookTarget, now: float, reader: TaskReader, budget: int, numa_nodes: Mapping[int, set[int]]
    ) -> Inside:
        sample, seconds = target.sample, 0.0 if self._at is None else now - self._at
        look = Inside(seconds=short(seconds, 1) or None, mem_swap=sample.mem_swap or 0)
        if look.seconds and sample.cpu_s is not None and self._cpu_s is not None:
            look.cpus_used = short(max(0.0, sample.cpu_s - self._cpu_s) / seconds, 2)
        pids = some_of_ids(target.pids, budget)
        processes = reader.read(pids, budget, self._interval.before)
        interval = self._interval._replace(seconds=seconds if look.seconds else 0.0)
        cpus = add_activity(look, processes, interval, len(target.pids) / max(1, len(pids)))
        if look.threads and look.threads.busy:
            look.cpus = sample.cpus
        if target.folders is not None:
            self._step_times = cgroups.add_steps(look, target.folders, self._step_times)
            look.mem_remote = cgroups.remote_share(target.folders, numa_nodes, cpus)
            before, self._periods = self._periods, cgroups.read_periods(target.folders)
            if before and self._periods and (periods := self._periods[0] - before[0]) > 0:
                look.throttled = short(min(1.0, max(0, self._periods[1] - before[1]) / periods), 2)
        self._interval, self._at, self._cpu_s = Interval(processes, 0.0, newest_start(processes)), now, sample.cpu_s
        self._recent_use = self._recent_use[1], look.cpus_used
        self.threads = look.threads.count if look.threads else 0
        return look


def _are_alike(cpus_used: Sequence[float | None]) -> bool:
    known = [each for each in cpus_used if each is not None]
    return len(known) == len(cpus_used) and max(known) - min(known) <= 0.05 + 0.1 * max(known)
