"""Users' processes that belong to no job on a compute node."""

from collections import defaultdict
from collections.abc import Collection

from nodetide_agent.node.collectors.cpu import TICKS_PER_SECOND
from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs.daemon_accounts import find_daemon_accounts
from nodetide_agent.node.jobs.layouts import job_paths
from nodetide_agent.node.jobs.processes import Process
from nodetide_schemas.sample import StrayUse

MOST_USERS = 1024
_NOBODY = 65_534


class Strays:
    def __init__(self, root: str, first_user_uid: int) -> None:
        self._root = root
        self._first_user_uid = first_user_uid
        self._ticks: dict[tuple[int, int], int] = {}
        self._time: float | None = None
        self._newest_start = 0

    def count(self, processes: Collection[Process], now: float) -> list[StrayUse]:
        by_user: defaultdict[int, list[Process]] = defaultdict(list)
        newest_start = self._newest_start
        for process in processes:
            newest_start = max(newest_start, process.stat.start_ticks)
            if (uid := self._stray_owner(process)) is not None:
                by_user[uid].append(process)
        for uid in find_daemon_accounts(self._root, by_user, processes):
            del by_user[uid]
        strays = []
        for uid, members in sorted(by_user.items())[:MOST_USERS]:
            use = StrayUse(uid=uid, procs=len(members), mem=sum(process.memory for process in members))
            if self._time is not None and now > self._time:
                use.cpus_used = round(sum(map(self._new_ticks, members)) / TICKS_PER_SECOND / (now - self._time), 3)
            strays.append(use)
        self._ticks = {_key(each): each.stat.own_ticks for members in by_user.values() for each in members}
        self._time, self._newest_start = now, newest_start
        return strays

    def _stray_owner(self, process: Process) -> int | None:
        if process.job or process.stat.is_zombie:
            return None
        uid = process.status.uid
        if uid is None or uid < self._first_user_uid or uid == _NOBODY:
            return None
        return None if job_paths(read_if_possible(f"{process.folder}/cgroup")) else uid

    def _new_ticks(self, process: Process) -> int:
        # One that outlived its job brings CPU time from before the last count.
        unseen = 0 if process.stat.start_ticks >= self._newest_start else process.stat.own_ticks
        return max(process.stat.own_ticks - self._ticks.get(_key(process), unseen), 0)


def _key(process: Process) -> tuple[int, int]:
    return process.pid, process.stat.start_ticks
