"""Follows the jobs that have cgroups from sample to sample."""

import os
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from nodetide_agent.node.background import NoAnswer
from nodetide_agent.node.collectors.protocol import LONG_INTERVAL_S, Clock
from nodetide_agent.node.jobs.cgroup_job import CgroupReader, JobEnded
from nodetide_agent.node.jobs.discovery import Discovery, JobCgroup
from nodetide_agent.node.jobs.identity import IDENTIFY, Identity, IdSources, Pids, find_owner
from nodetide_agent.node.jobs.lives import LifeRecord, Lives
from nodetide_agent.node.jobs.process_use import CpuRate, ProcessCpu, fill_memory
from nodetide_agent.node.jobs.processes import Process
from nodetide_agent.node.source_health import describe
from nodetide_schemas.record import clean_text, now_ms
from nodetide_schemas.sample import JobSample

_DETAILS_EVERY_S = 30
_LISTING_EVERY_S = 60
# A new job shows at once in the folders that are watched, so this scan is only a safeguard.
_FULL_SCAN_EVERY_S = 180
# At a long interval, a node with at most this many jobs can afford to read all there is at each sample.
_JOBS_KEPT_FRESH = 8
# A scheduler makes a cgroup first, and then sets its limits and starts its processes.
_SAMPLES_WHILE_NEW = 3

_notices_removal = attrgetter("reader.notices_removal")


class NodeContext(NamedTuple):
    cpus: int | None
    oom_kills: int | None
    swap_total: int | None


def estimate_birth_ms(folder: str) -> int:
    try:
        status = os.stat(folder)
    except OSError:
        return now_ms()
    return min(status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns) // 1_000_000


class TrackedJob:
    """One life of one job's cgroup."""

    def __init__(self, reader: CgroupReader, identity: Identity, life: LifeRecord) -> None:
        self.reader = reader
        self.identity = identity
        self.life = life
        self.key = life_key(reader.cgroup, identity)
        uid = reader.cgroup.parts.get("uid")
        kind = "pod" if reader.cgroup.scheduler == "kubernetes" else "batch"
        self.sample = JobSample(id=identity.id, kind=kind, uid=int(uid) if uid else None, since=life.since)
        self.pids: Pids = {}
        self.is_newly_listed = False
        self.rate = CpuRate()
        self.detail_reads = 0
        self.details_due = self.listing_due = float("-inf")
        self.limit_hits = 0
        self.process_cpu: ProcessCpu | None = None
        self._counted_oom_kills: int | None = None

    @property
    def is_a_remnant(self) -> bool:
        """A scheduler may fail to remove a job from one controller. With no process and nothing counted, it is gone."""
        return self.sample.procs == 0 and not (self.reader.has_cpu or self.reader.has_memory or self.process_cpu)

    def list_processes(self, root: str) -> None:
        self.pids, self.is_newly_listed = self.reader.subtree.pids(), True
        listed = self.pids or os.access(f"{self.reader.folder}/cgroup.procs", os.R_OK)
        # In another pid namespace every process is listed as 0, and they cannot be counted.
        self.sample.procs = len(self.pids) if listed and 0 not in self.pids else None
        if not self.sample.uid and "uid" not in self.reader.cgroup.parts:
            owner = find_owner(root, self.pids)
            self.sample.uid = self.sample.uid if owner is None else owner

    def count_oom_kills(self) -> int:
        """Bring the count up to date, and return by how much it rose."""
        kills = self.reader.read_oom_kills()
        if kills is None:
            return 0
        if self._counted_oom_kills is None:
            new = max(kills - self.life.oom_kills, 0)
        else:
            new = max(kills - self._counted_oom_kills, 0)
        self._counted_oom_kills = kills
        self.add_oom_kills(new)
        return new

    def add_oom_kills(self, kills: int) -> None:
        self.life.oom_kills += kills
        self.sample.oom_kills = self.life.oom_kills

    def newly_hit_its_limit(self) -> bool:
        hits, peak = self.limit_hits, self.sample.mem_kernel_peak or 0
        self.limit_hits = self.reader.read_limit_hits()
        self.reader.read_peak(self.sample)
        limit = self.sample.mem_limit
        return self.limit_hits > hits or (limit is not None and peak < limit <= (self.sample.mem_kernel_peak or 0))


def life_key(cgroup: JobCgroup, identity: Identity) -> str:
    return clean_text(f"{cgroup.path} {identity.id}")


class CgroupJobs:
    def __init__(self, discovery: Discovery, id_sources: IdSources, lives: Lives, clock: Clock) -> None:
        self.discovery = discovery
        self.jobs: dict[str, TrackedJob] = {}
        """By their cgroup's path."""
        self.fault: str | None = None
        self._id_sources = id_sources
        self._lives = lives
        self._clock = clock
        self._unnamed: dict[str, JobCgroup] = {}
        self._left_behind: dict[str, tuple[dict[str, int], float]] = {}
        self._next_full_scan = self._read_at = float("-inf")
        self._node_oom_kills: int | None = None
        self._jobs_started = 0
        self._some_ended = False

    def read(self, now: float, node: NodeContext) -> None:
        """Bring each job's `sample` up to date."""
        self.fault, self._some_ended = None, False
        # A cgroup that is replaced leaves the folders looking the same, and only an open file of it tells.
        all_held = not self._unnamed and all(map(_notices_removal, self.jobs.values()))
        if now >= self._next_full_scan or not all_held or self.discovery.may_have_changed():
            self._scan(now)
            self._name_new_jobs()
        if not self._read_use(list(self.jobs), node):
            before = dict(self.jobs)
            self._scan(now)
            self._name_new_jobs()
            self._read_use([path for path, job in self.jobs.items() if before.get(path) is not job], node)
        self._count_oom_kills(node)
        if now - self._read_at >= LONG_INTERVAL_S and len(self.jobs) <= _JOBS_KEPT_FRESH:
            for job in self.jobs.values():
                job.details_due = job.listing_due = now
        self._read_at = now
        for job in self.jobs.values():
            if now >= job.details_due:
                self._read_details(job, now, node)
            elif job.reader.memory_has_moved:
                # A sample sees only the side of a spike, and the job may end before its details are next due.
                job.reader.read_peak(job.sample)
            self.fault = job.reader.use_fault or job.reader.fault or self.fault
        if self.discovery.denied:
            self.fault = describe(self.discovery.denied)

    def needing_processes(self) -> list[TrackedJob]:
        """Return the jobs whose cgroups only track processes, and leave CPU time or memory uncounted."""
        return [job for job in self.jobs.values() if job.process_cpu or not job.reader.has_memory]

    def fill_from_processes(self, job: TrackedJob, table: Mapping[int, Process], node: NodeContext) -> None:
        members: Sequence[Process] = [table[pid] for pid in job.pids if pid in table]
        if not members:
            job.sample.cpus_used = None if job.process_cpu else job.sample.cpus_used
            return
        if job.sample.mem_charged is None and not job.reader.has_memory:
            fill_memory(job.sample, members)
        if job.process_cpu:
            job.sample.cpu_s = job.process_cpu.add_scan(members, job.life)
            job.sample.cpus_used = job.rate.update(job.sample.cpu_s, self._clock(), node.cpus)

    def pods(self) -> list[JobSample]:
        """Return the pods' own records, so that a name which is set on one stays."""
        if "kubernetes" not in self.discovery.schedulers:
            return []
        return [job.sample for job in self.jobs.values() if job.reader.cgroup.scheduler == "kubernetes"]

    def samples(self) -> list[JobSample]:
        # A limit that leaves out the huge pages in `mem` would make the job look as if it were over it.
        return [
            replace(job.sample, mem_limit=None) if job.reader.uncharged_huge_pages else replace(job.sample)
            for job in self.jobs.values()
            if not job.is_a_remnant
        ]

    def _scan(self, now: float) -> None:
        self._next_full_scan = now + _FULL_SCAN_EVERY_S
        found = self.discovery.scan()
        for path, job in list(self.jobs.items()):
            known = job.reader.cgroup.inodes
            inodes = found[path].inodes if path in found else {}
            if not inodes or any(inodes.get(name) != inode for name, inode in known.items()):
                del self.jobs[path]
                self._some_ended = True
            elif inodes != known:  # it has reached another controller
                job.reader = CgroupReader(found[path], self.discovery.mounts, self._id_sources.root)
                job.details_due = job.listing_due = now
                job.life.marks.update(inodes)
                if job.process_cpu and job.reader.has_cpu:
                    job.process_cpu, job.rate = None, CpuRate()
        self._unnamed = {path: cgroup for path, cgroup in found.items() if path not in self.jobs}
        self._left_behind = {path: left for path, left in self._left_behind.items() if path in found}

    def _name_new_jobs(self) -> None:
        for path, cgroup in list(self._unnamed.items()):
            reader = CgroupReader(cgroup, self.discovery.mounts, self._id_sources.root)
            pids = reader.subtree.pids()
            try:
                identity = IDENTIFY[cgroup.scheduler](cgroup, pids, self._id_sources)
            except NoAnswer as error:
                self.fault = f"cannot find the job id of {reader.folder}: {error}"
                continue
            if identity:
                del self._unnamed[path]
                self.jobs[path] = self._start(reader, identity)
            elif pids:
                self.fault = f"cannot find the job id of {reader.folder}: its processes or files are hidden"

    def _start(self, reader: CgroupReader, identity: Identity) -> TrackedJob:
        cgroup = reader.cgroup
        born = identity.started_ms or estimate_birth_ms(reader.folder)
        job = TrackedJob(reader, identity, self._lives.find(life_key(cgroup, identity), cgroup.inodes, born))
        inodes, cpu_s = self._left_behind.pop(cgroup.path, (None, 0.0))
        if inodes == cgroup.inodes:
            job.life.cpu_before_s = cpu_s
        # Where the scheduler does use cpuacct, a job that lacks it is only starting or ending.
        cpuacct = self.discovery.mounts.get("cpuacct")
        if not reader.has_cpu and not (cpuacct and os.path.isdir(f"{cpuacct}/{cgroup.path.partition('/')[0]}")):
            job.process_cpu = ProcessCpu()
        return job

    def _read_use(self, paths: list[str], node: NodeContext) -> bool:
        """Return False if a job turned out to have ended."""
        all_there = True
        for path in paths:
            job = self.jobs[path]
            try:
                self._read_job_use(job, node)
            except JobEnded:
                del self.jobs[path]
                self._some_ended, all_there = True, False
        return all_there

    def _read_job_use(self, job: TrackedJob, node: NodeContext) -> None:
        sample, reader = job.sample, job.reader
        if job.identity.lasts_while and not os.path.exists(job.identity.lasts_while):
            self._left_behind[reader.cgroup.path] = (reader.cgroup.inodes, (sample.cpu_s or 0) + job.life.cpu_before_s)
            raise JobEnded
        now = self._clock()
        reader.read_use(sample, now, has_swap=node.swap_total != 0)
        if not reader.has_cpu:
            return
        if sample.cpu_s is None:
            sample.cpus_used = None
            return
        if job.rate.went_back(sample.cpu_s):
            # Totals add up a job's lives, so a counter that was reset starts a new one.
            job.life = self._lives.restart(job.key, reader.cgroup.inodes, now_ms())
            sample.since = job.life.since
        sample.cpus_used = job.rate.update(sample.cpu_s, now, node.cpus)
        if job.life.cpu_before_s:
            sample.cpu_s = round(max(sample.cpu_s - job.life.cpu_before_s, 0), 6)

    def _read_details(self, job: TrackedJob, now: float, node: NodeContext) -> None:
        is_new = job.detail_reads < _SAMPLES_WHILE_NEW
        try:
            # Listing processes costs more than all the rest, and limits hardly change.
            if is_new or now >= job.listing_due or job.sample.uid is None:
                job.listing_due = now + _LISTING_EVERY_S - 1
                job.reader.fault = None
                job.reader.read_limits(job.sample, node.cpus)
                job.list_processes(self._id_sources.root)
                if job.reader.loses_oom_kills:
                    job.limit_hits = job.reader.read_limit_hits()
            job.reader.read_details(job.sample, now)
        except (ValueError, IndexError) as error:
            job.reader.fault = f"{job.reader.folder}: {describe(error)}"
        if node.oom_kills is None or not job.detail_reads or not job.reader.loses_oom_kills:
            job.count_oom_kills()
        job.detail_reads += 1
        if job.detail_reads < _SAMPLES_WHILE_NEW or (job.sample.uid is None and job.pids):
            return
        delay = _DETAILS_EVERY_S
        if job.detail_reads == _SAMPLES_WHILE_NEW:  # spread the work of jobs that were found together
            self._jobs_started += 1
            delay -= self._jobs_started * 7 % _DETAILS_EVERY_S
            job.listing_due = now
        job.details_due = now + delay - 0.5

    def _count_oom_kills(self, node: NodeContext) -> None:
        """Between readings of their details, jobs' counts are read only when the node's has risen."""
        before, self._node_oom_kills = self._node_oom_kills, node.oom_kills
        if before is None or node.oom_kills is None or node.oom_kills <= before:
            return
        self._lives.note_change()
        rises = {path: job.count_oom_kills() for path, job in self.jobs.items()}
        suspects = [
            job
            for path, job in self.jobs.items()
            if job.reader.loses_oom_kills and job.newly_hit_its_limit() and not rises[path]
        ]
        # A kill that no cgroup shows was in a step that has gone. Blame a job only if no other could be meant.
        unexplained = node.oom_kills - before - sum(rises.values())
        if unexplained > 0 and len(suspects) == 1 and not self._some_ended and not any(rises.values()):
            suspects[0].add_oom_kills(unexplained)
