"""Follows the jobs that are only groups of processes from sample to sample."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodetide_agent.node.jobs.lives import LifeRecord, Lives
from nodetide_agent.node.jobs.process_use import CpuRate, ProcessCpu, fill_memory, total_cpu_s
from nodetide_agent.node.jobs.processes import Process, wall_clock_ms
from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import JobSample


class _Followed(NamedTuple):
    life: LifeRecord
    cpu: ProcessCpu
    rate: CpuRate


class ProcessJobs:
    def __init__(self, root: str, lives: Lives) -> None:
        self._root = root
        self._lives = lives
        self.followed: dict[str, _Followed] = {}

    def read(
        self, groups: Mapping[str, Sequence[Process]], now: float, node_cpus: int | None, *, sessions: bool
    ) -> list[JobSample]:
        before, self.followed = self.followed, {}
        kind = "session" if sessions else "batch"
        jobs = []
        for job_id, members in groups.items():
            running = [process for process in members if not process.stat.is_zombie]
            if not running:
                continue
            first = min(running, key=lambda process: (process.pid != process.stat.session, process.stat.start_ticks))
            followed = self.followed[job_id] = self._follow(job_id, members, before.get(job_id), sessions)
            job = JobSample(id=job_id, kind=kind, since=followed.life.since, procs=len(running))
            if sessions:
                busiest = max(running, key=lambda process: process.stat.own_ticks)
                job.uid, job.name = first.status.uid, clean_text(busiest.stat.name)
            else:
                job.uid = next((process.status.uid for process in running if process.status.uid), first.status.uid)
            job.cpu_s = followed.cpu.add_scan(members, followed.life)
            if sessions:  # or a restart of the agent would charge it for all the children that it has waited for
                followed.life.cpu_before_s = max(round(total_cpu_s(members) - job.cpu_s, 2), 0)
            job.cpus_used = followed.rate.update(job.cpu_s, now, node_cpus)
            fill_memory(job, running)
            jobs.append(job)
        return jobs

    def _follow(self, job_id: str, members: Sequence[Process], known: _Followed | None, sessions: bool) -> _Followed:
        oldest = min(process.stat.start_ticks for process in members)
        newest = max(process.stat.start_ticks for process in members)
        if sessions:
            # A session's number is free again once it is empty, and its next life has a new leader.
            leader = next((each for each in members if each.pid == each.stat.session), None)
            marks = {"leader": leader.stat.start_ticks} if leader else {}
            if (uid := (leader or members[0]).status.uid) is not None:
                marks["uid"] = uid
            if known and marks.items() <= known.life.marks.items():
                return known
            life = self._lives.find(job_id, marks, wall_clock_ms(self._root, oldest))
            if not life.cpu_s and not life.cpu_before_s:
                # A process that has changed its user or session leaves behind the time that was counted there.
                return _Followed(life, ProcessCpu(started=True), CpuRate())
        else:
            # A job that runs again shares no process with its last run.
            life = known.life if known else self._lives.find(job_id, {}, wall_clock_ms(self._root, oldest))
            if oldest > life.marks.get("newest", oldest):
                life, known = self._lives.restart(job_id, {}, wall_clock_ms(self._root, oldest)), None
            life.marks["newest"] = newest
        return known if known and known.life is life else _Followed(life, ProcessCpu(), CpuRate())
