"""The looks inside one life of one job, each of which is compared with the one before."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from nodetide_agent.node.inside import cgroups
from nodetide_agent.node.inside.activity import Interval, add_activity, newest_start
from nodetide_agent.node.inside.tasks import TaskReader, some_of_ids
from nodetide_agent.node.jobs.cgroup_job import CgroupFolders
from nodetide_schemas.inside import Inside
from nodetide_schemas.sample import JobSample

# The second look gives the first rates, and the third soon shows the job past its start-up.
_FIRST_GAPS_S = (0.0, 0.5, 15.0)
_GAP_S = 55.0


class LookTarget(NamedTuple):
    sample: JobSample
    pids: Collection[int]
    folders: CgroupFolders | None


class JobLooks:
    def __init__(self) -> None:
        self._looks = 0
        self.due = float("-inf")
        self.threads = 0
        """How many it had at the last look."""
        self._interval = Interval({}, 0.0, 0)
        self._at: float | None = None
        self._cpu_s: float | None = None
        self._step_times: dict[str, float] = {}
        self._periods: tuple[int, int] | None = None

    def plan_next(self, now: float) -> None:
        self._looks += 1
        self.due = now + (_FIRST_GAPS_S[self._looks] if self._looks < len(_FIRST_GAPS_S) else _GAP_S)

    def look(
        self, target: LookTarget, now: float, reader: TaskReader, budget: int, numa_nodes: Mapping[int, set[int]]
    ) -> Inside:
        sample, seconds = target.sample, 0.0 if self._at is None else now - self._at
        look = Inside(seconds=round(seconds, 1) or None, mem_swap=sample.mem_swap or 0)
        if look.seconds and sample.cpu_s is not None and self._cpu_s is not None:
            look.cpus_used = round(max(0.0, sample.cpu_s - self._cpu_s) / seconds, 2)
        pids = some_of_ids(target.pids, budget)
        processes = reader.read(pids, budget)
        interval = self._interval._replace(seconds=seconds if look.seconds else 0.0)
        cpus = add_activity(look, processes, interval, len(target.pids) / max(1, len(pids)))
        if look.threads and look.threads.busy:
            look.cpus = sample.cpus
        if target.folders is not None:
            self._step_times = cgroups.add_steps(look, target.folders, self._step_times)
            look.mem_remote = cgroups.remote_share(target.folders, numa_nodes, cpus)
            before, self._periods = self._periods, cgroups.read_periods(target.folders)
            if before and self._periods and (periods := self._periods[0] - before[0]) > 0:
                look.throttled = round(min(1.0, max(0, self._periods[1] - before[1]) / periods), 2)
        self._interval, self._at, self._cpu_s = Interval(processes, 0.0, newest_start(processes)), now, sample.cpu_s
        self.threads = look.threads.count if look.threads else 0
        return look
