"""Decides what the jobs of this machine are, and gathers them from cgroups and processes."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodetide_agent.node.background import GuardedReads
from nodetide_agent.node.collectors.protocol import Clock
from nodetide_agent.node.files import read_if_possible
from nodetide_agent.node.jobs import process_trees as trees
from nodetide_agent.node.jobs.cgroup_job import CgroupReader
from nodetide_agent.node.jobs.cgroup_jobs import CgroupJobs, NodeContext
from nodetide_agent.node.jobs.discovery import Discovery
from nodetide_agent.node.jobs.gridengine import ExecdSpool
from nodetide_agent.node.jobs.htcondor import HtcondorIds
from nodetide_agent.node.jobs.identity import IdSources
from nodetide_agent.node.jobs.layouts import job_paths
from nodetide_agent.node.jobs.lives import Lives
from nodetide_agent.node.jobs.merge import merge_parts
from nodetide_agent.node.jobs.pods import name_pods
from nodetide_agent.node.jobs.process_jobs import ProcessJobs
from nodetide_agent.node.jobs.processes import Process, ProcessTable
from nodetide_agent.node.jobs.sessions import group_by_session
from nodetide_agent.node.jobs.strays import MOST_USERS, Strays
from nodetide_schemas.limits import MAX_NAME_LENGTH
from nodetide_schemas.sample import SOURCE_OK, JobSample, StrayUse
from nodetide_schemas.settings.node import NodeSettings

_SURVEY_EVERY_S = 60
_DAEMON_RESTART_S = 600
_LONGEST_SESSION_SUFFIX = len(":4194304.4294967295")


class ListedJob(NamedTuple):
    """A job's processes."""

    id: str
    sample: JobSample
    pids: Collection[int]
    cgroup: CgroupReader | None


class JobTracker:
    def __init__(self, settings: NodeSettings, root: str, node: str, state_dir: str | None, clock: Clock) -> None:
        self._settings = settings
        self._root = root
        self._session_prefix = node[: MAX_NAME_LENGTH - _LONGEST_SESSION_SUFFIX] + ":"
        self._clock = clock
        self._id_sources = IdSources(root, ExecdSpool(root, node, settings.gridengine_spool), GuardedReads())
        self._lives = Lives(root, state_dir)
        self._htcondor = HtcondorIds(root, settings, self._lives)
        renamed = node.split(".")[0] != os.uname().nodename.split(".")[0]
        self._cgroups = CgroupJobs(Discovery(root, node, only_own_node=renamed), self._id_sources, self._lives, clock)
        self._table = ProcessTable(root)
        self._process_jobs = ProcessJobs(root, self._lives)
        self._stray_counter = Strays(root, settings.first_user_uid)
        self._process_groups: Mapping[str, Sequence[Process]] = {}
        self._process_samples: list[tuple[str, JobSample]] = []
        self._daemons_seen: dict[str, float] = {}
        self._next_survey = float("-inf")
        self._sessions = False
        self._counted_strays: list[StrayUse] | None = None
        self.strays: list[StrayUse] | None = None
        """Users' processes outside the jobs of the last reading."""
        self.fault: str | None = None
        """Why some job or value may be missing from the last reading."""
        self.naming: str | None = None
        """The state of the source `job_names`: `ok`, why a name cannot be read, or None if no job needs one."""

    def read(self, now: float, node: NodeContext) -> list[JobSample] | None:
        """Return every job, or None if there is nothing to read them from."""
        self.fault = None
        survey = now >= self._next_survey
        if survey:
            self._next_survey = now + _SURVEY_EVERY_S - 0.5
        if self._settings.jobs != "sessions":
            if survey or "gridengine" in self._without_cgroups():
                self._id_sources.gridengine.refresh()
            self._cgroups.read(now, node)
            self.fault = self._cgroups.fault
        jobs = []
        if survey or self._sessions or self._without_cgroups() or self._cgroups.needing_processes():
            jobs = self._read_processes(now, node, survey)
        elif self._process_jobs.followed:
            self._process_jobs.followed.clear()
        jobs = self._name(jobs)
        self._lives.keep_only({job.key for job in self._cgroups.jobs.values()}.union(self._process_jobs.followed))
        if self._sessions and not self._table.processes:
            return None
        if node.swap_total == 0:
            for job in jobs:
                job.mem_swap = None
        return merge_parts(jobs)

    def newly_listed(self) -> Iterator[ListedJob]:
        """Yield the batch jobs and pods whose processes the last reading listed."""
        for job in self._cgroups.jobs.values():
            if job.is_newly_listed:
                job.is_newly_listed = False
                if job_id := self._htcondor.public_id(job.sample.id):
                    yield ListedJob(job_id, job.sample, job.pids, job.reader)
        samples, self._process_samples = self._process_samples, []
        for key, sample in samples:
            if job_id := self._htcondor.public_id(key):
                yield ListedJob(job_id, sample, [process.pid for process in self._process_groups[key]], None)

    def job_of(self, pid: int) -> str | None:
        key = self._key_of(pid)
        return key and self._htcondor.public_id(key)

    def _name(self, process_jobs: list[JobSample]) -> list[JobSample]:
        """Return all the jobs that can be published. The use of one that has no id yet goes to its owner."""
        pods = self._cgroups.pods()
        pod_fault = name_pods(self._root, pods)
        jobs, unnamed = self._htcondor.name(self._cgroups.samples() + process_jobs)
        self.naming = (self._htcondor.fault or pod_fault or SOURCE_OK) if pods or self._htcondor.has_jobs else None
        self.strays = (unnamed + (self._counted_strays or []))[:MOST_USERS] if unnamed else self._counted_strays
        return jobs

    def _key_of(self, pid: int) -> str | None:
        for path in job_paths(read_if_possible(f"{self._root}/proc/{pid}/cgroup")):
            if path in self._cgroups.jobs:
                return self._cgroups.jobs[path].sample.id
        if process := self._table.processes.get(pid):
            return process.job
        return next((job.sample.id for job in self._cgroups.jobs.values() if pid in job.pids), None)

    def close(self) -> None:
        self._lives.close()
        self._id_sources.gridengine.close()
        self._htcondor.close()
        self._cgroups.jobs.clear()
        self._cgroups.discovery.close()

    def _without_cgroups(self) -> set[str]:
        """Return the schedulers whose jobs have to be looked for among the processes."""
        schedulers = {*self._daemons_seen}
        if self._id_sources.gridengine.is_here:
            schedulers.add("gridengine")
        return schedulers and schedulers - self._cgroups.discovery.schedulers - {"kubernetes"}

    def _read_processes(self, now: float, node: NodeContext, survey: bool) -> list[JobSample]:
        uncounted = self._cgroups.needing_processes()
        for job in uncounted:
            job.list_processes(self._root)
        counted = [job for job in self._cgroups.jobs.values() if job.reader.has_memory and not job.process_cpu]
        self._table.scan(skip={pid for job in counted for pid in job.pids}, by_user=self._sessions)
        scanned_at = self._clock()
        for job in uncounted:
            self._cgroups.fill_from_processes(job, self._table.processes, node)
        daemons = self._note_daemons(now)
        was_sessions, self._sessions = self._sessions, not self._is_compute_node()
        if self._sessions:
            self._counted_strays = None
            groups = group_by_session(self._table.processes.values(), self._session_prefix, self._lives)
        else:
            if was_sessions:
                for process in self._table.processes.values():
                    process.job = None
            groups = defaultdict(list)
            self._mark_jobs(daemons)
            for process in self._table.processes.values():
                if process.job:
                    groups[process.job].append(process)
            if (survey or was_sessions) and self._table.sees_everyone:
                in_cgroups = {pid for job in uncounted for pid in job.pids}
                outside = [each for pid, each in self._table.processes.items() if pid not in in_cgroups]
                self._counted_strays = self._stray_counter.count(outside, scanned_at)
        if self._table.processes and not self._table.sees_everyone and self._sessions:
            self.fault = "other users' processes are hidden, as by /proc's hidepid option"
        if survey and groups:
            self._lives.note_change()  # their CPU time is on record only here
        jobs = self._process_jobs.read(groups, scanned_at, node.cpus, sessions=self._sessions)
        self._process_groups, self._process_samples = groups, [] if self._sessions else [(job.id, job) for job in jobs]
        return jobs

    def _note_daemons(self, now: float) -> list[Process]:
        first_user_uid = self._settings.first_user_uid
        daemons = [each for each in self._table.processes.values() if trees.is_daemon(each, first_user_uid)]
        self._daemons_seen.update((trees.DAEMONS[daemon.stat.name], now) for daemon in daemons)
        self._daemons_seen = {name: seen for name, seen in self._daemons_seen.items() if now - seen < _DAEMON_RESTART_S}
        return daemons

    def _is_compute_node(self) -> bool:
        if self._settings.jobs != "auto":
            return self._settings.jobs == "scheduler"
        return bool(self._cgroups.discovery.schedulers or self._daemons_seen or self._without_cgroups())

    def _mark_jobs(self, daemons: list[Process]) -> None:
        schedulers = self._without_cgroups()
        launchers = [
            daemon
            for daemon in daemons
            if daemon.stat.name in trees.LAUNCHERS and trees.DAEMONS[daemon.stat.name] in schedulers
        ]
        active, fault = trees.mark_launched_jobs(self._table, launchers, self._id_sources)
        if "gridengine" in schedulers:
            active |= trees.mark_gridengine_jobs(self._table, self._id_sources.gridengine.jobs)
            fault = fault or self._id_sources.gridengine.fault
        trees.settle_marks(self._table, active)
        self.fault = self.fault or fault
