"""Gives HTCondor's jobs their ids.

Nothing in a job's cgroup or processes says which job it is, and the files that do may come late. So a job is measured
from its start under a key made from its `condor_starter`, and the id takes the key's place once it is known. A key is
never published.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial

from nodetide_agent.node.background import BackgroundReader, NoAnswer
from nodetide_agent.node.jobs.htcondor_files import DaemonLogs, id_in_scratch
from nodetide_agent.node.jobs.lives import Lives
from nodetide_agent.node.source_health import describe
from nodetide_schemas.sample import JobSample, StrayUse
from nodetide_schemas.settings.node import NodeSettings

STARTER = b"condor_starter"

_KEY_PREFIX = "starter "  # no scheduler's id has a space
_PATIENCE_S = 0.25

_FindIds = Callable[[Collection[int]], dict[int, str]]


def starter_key(pid: int, start_ticks: int) -> str:
    return f"{_KEY_PREFIX}{pid} {start_ticks}"


def _starter_of(key: str) -> int:
    return int(key.split()[1])


class HtcondorIds:
    def __init__(self, root: str, settings: NodeSettings, lives: Lives) -> None:
        self._root = root
        self._lives = lives
        self._execute = root + settings.htcondor_execute
        # Packages log to /var/log/condor, and an install from a tarball keeps `log` beside `execute`.
        usual = ["/var/log/condor", f"{os.path.dirname(settings.htcondor_execute.rstrip('/'))}/log"]
        folders = [settings.htcondor_log] if settings.htcondor_log else usual
        self._logs = DaemonLogs(root, [root + folder for folder in folders])
        self._not_found = f"no id is in {settings.htcondor_execute}, nor in the logs in {' or '.join(folders)}"
        self._readers: list[BackgroundReader[dict[str, str]]] = []
        self._wanted: frozenset[str] = frozenset()
        self.has_jobs = False
        self.fault: str | None = None
        """Why some job has no id yet."""

    def name(self, jobs: list[JobSample]) -> tuple[list[JobSample], list[StrayUse]]:
        """Return the jobs that have ids, and each owner's use in those that have none yet."""
        keys = {job.id for job in jobs if job.id.startswith(_KEY_PREFIX)}
        # A job has no process while it restarts from a checkpoint, so an id is kept for as long as its starter.
        ids = {
            key: job_id
            for key, job_id in self._lives.job_ids.items()
            if key in keys or os.path.exists(f"{self._root}/proc/{_starter_of(key)}")
        }
        self.has_jobs, self.fault = bool(keys), None
        if unknown := keys - ids.keys():
            ids |= self._look_up(unknown)
        self._lives.remember_ids(ids)
        if not keys:
            return jobs, []
        for job in jobs:
            job.id = ids.get(job.id, job.id)
        return [job for job in jobs if job.id not in keys], _use_by_owner(job for job in jobs if job.id in keys)

    def public_id(self, key_or_id: str) -> str | None:
        return self._lives.job_ids.get(key_or_id) if key_or_id.startswith(_KEY_PREFIX) else key_or_id

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def _look_up(self, keys: set[str]) -> dict[str, str]:
        """Each place has a thread of its own, so a folder that hangs stops neither the sample nor the other."""
        if not self._readers:
            places: list[_FindIds] = [self._ids_in_scratch, self._logs.find_ids]
            self._readers = [BackgroundReader("htcondor", partial(self._find_wanted, place)) for place in places]
        ids: dict[str, str] = {}
        reason = f"{self._not_found}: check node.htcondor_execute and node.htcondor_log"
        for reader in self._readers:
            self._wanted = frozenset(keys - ids.keys())
            reader.ask()
            try:
                ids |= {key: job_id for key, job_id in (reader.answer(_PATIENCE_S) or {}).items() if key in keys}
            except (OSError, NoAnswer) as error:
                reason = describe(error)
            if len(ids) == len(keys):
                return ids
        self.fault = f"an HTCondor job counts only for its owner, as {reason}"
        return ids

    def _find_wanted(self, find_ids: _FindIds) -> dict[str, str]:
        keys = {_starter_of(key): key for key in self._wanted}
        return {keys[starter]: job_id for starter, job_id in find_ids(keys).items()}

    def _ids_in_scratch(self, starters: Collection[int]) -> dict[int, str]:
        return {starter: job_id for starter in starters if (job_id := id_in_scratch(self._execute, starter))}


def _use_by_owner(jobs: Iterable[JobSample]) -> list[StrayUse]:
    by_owner: defaultdict[int, list[JobSample]] = defaultdict(list)
    for job in jobs:
        if job.uid is not None:
            by_owner[job.uid].append(job)
    uses = []
    for uid, owned in sorted(by_owner.items()):
        rates = [job.cpus_used for job in owned if job.cpus_used is not None]
        sizes = [job.mem for job in owned if job.mem is not None]
        use = StrayUse(uid=uid, procs=sum(job.procs or 0 for job in owned), unnamed_jobs=len(owned))
        use.cpus_used, use.mem = round(sum(rates), 3) if rates else None, sum(sizes) if sizes else None
        uses.append(use)
    return uses
