"""Asking a Grid Engine cell."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from datetime import UTC
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.common import logs
from nodetide_agent.poller.schedulers.common.cached import Cached
from nodetide_agent.poller.schedulers.common.documents import parse_xml_root
from nodetide_agent.poller.schedulers.common.records import readable, skip_damaged
from nodetide_agent.poller.schedulers.common.values import seconds_between
from nodetide_agent.poller.schedulers.gridengine import accounting, jobs, nodes, policy
from nodetide_agent.poller.schedulers.gridengine.resources import parse_scopes
from nodetide_agent.poller.schedulers.losses import counting, uncounted
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import Job, Node, Queue
from nodetide_schemas.settings import Settings

_PACKAGED_ROOTS = ("/var/lib/gridengine", "/opt/sge")
_PLACES_KEPT_MS = 6 * 3600 * 1000
# Times are asked for in UTC, which repeats no hour.
_ENVIRONMENT = {"TZ": "UTC", "SGE_QSTAT_LOAD_AVG": None}


def _common_folder() -> Path | None:
    roots = [os.environ["SGE_ROOT"]] if os.environ.get("SGE_ROOT") else _PACKAGED_ROOTS
    folders = (Path(root, os.environ.get("SGE_CELL") or "default", "common") for root in roots)
    return next((folder for folder in folders if _names_a_master(folder)), None)


def _names_a_master(folder: Path) -> bool:
    # Debian's packages leave the file blank until a cell is set up.
    try:
        return (folder / "act_qmaster").read_bytes().strip() not in (b"", b"none")
    except OSError:
        return False


class GridEngineBackend(Backend):
    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        self._scopes = Cached(lambda: parse_scopes(self._run("qconf", "-sc")))
        self._policy = Cached(lambda: policy.read_policy(partial(self._run, "qconf")))
        self._parallel_runs: dict[tuple[str, int | None], tuple[int, Job]] = {}

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return bool(shutil.which("qhost")) and _common_folder() is not None

    def sources(self) -> SchedulerSources:
        listing = once(self._listing)
        listed = once(lambda: readable("qstat", jobs.read_listing(listing(), UTC, self._scopes())))
        return SchedulerSources(
            nodes=lambda: self._nodes(uncounted(listed)),
            queues=lambda: self._queues(listing()),
            jobs=lambda: self._jobs(listed(), listing()),
        )

    def finished_runs(self, since: int, until: int) -> Iterator[Job]:
        named, common = self.settings.schedulers.accounting_log, _common_folder()
        log = Path(named) if named else common / "accounting" if common else None
        files = logs.rotations(log, "Grid Engine", named=bool(named))
        if log and not named:
            files += logs.rotations(log.with_suffix(".jsonl"), "Grid Engine", named=False)
        scopes = self._scopes()

        def entries_from(moment: int) -> Iterator[accounting.AccountingEntry]:
            lines = logs.recent_lines(files, moment, accounting.ended_at)
            return skip_damaged(log, accounting.read_entries(lines, scopes))

        # A parallel job's tasks may have ended long before it did.
        earliest, has_tasks = since, False
        with counting():  # the second reading counts the losses
            for job, is_task in entries_from(since):
                has_tasks |= is_task
                if job.start and (job.cpus or 0) > 1 and (job.end or 0) >= since:
                    earliest = min(earliest, job.start)
        runs = accounting.join_tasks(entries_from(earliest if has_tasks else since))
        return (self._with_hosts(run) for run in runs if isinstance(run, Job) and (run.end or 0) >= since)

    def _run(self, *argv: str) -> str:
        return self.commands.run(argv, _ENVIRONMENT)

    def _listing(self) -> Element:
        output = self._run("qstat", "-xml", "-f", "-r", "-u", "*", "-s", "prs", "-F", "h_rt,h_cpu")
        return parse_xml_root(output, "job_info")

    def _nodes(self, listed: list[Job]) -> list[Node]:
        gpus_held: Counter[str] = Counter()
        for job in listed:
            gpus_held.update({part.node: part.gpus for part in job.allocations if part.gpus})
        root = parse_xml_root(self._run("qhost", "-xml", "-q", "-F"), "qhost")
        hosts = readable("qhost", nodes.read_hosts(root, gpus_held))
        for host in hosts:
            if not host.queues:
                host.available, host.cpus, host.cpus_alloc = False, 0, 0
        return hosts

    def _queues(self, listing: Element) -> list[Queue]:
        if self.version is None:
            self.version = self._run("qstat", "-help").strip().partition("\n")[0] or None
        queues = readable("qstat", nodes.read_queues(listing))
        names = [queue.name for queue in queues]
        for queue in queues:
            policy.apply_policy(queue, self._policy(names))
        return queues

    def _jobs(self, listed: list[Job], listing: Element) -> list[Job]:
        if not listed:
            return []
        # With no job left to show, some releases end with status 1.
        details = jobs.parse_details(self.commands.run(["qstat", "-xml", "-j", "*"], _ENVIRONMENT, ok=(0, 1)))
        present = jobs.add_details(listed, details)
        queues = uncounted(lambda: readable("qstat", nodes.read_queues(listing)))
        limits = {queue.name: queue.time_limit for queue in queues}
        now = now_ms()
        for job in present:
            if job.state == "pending":
                job.queues = [name for name in limits if any(fnmatchcase(name, asked) for asked in job.queues)]
            elif job.time_limit is None and job.queues:
                job.time_limit = limits.get(job.queues[0])
            job.time_used = seconds_between(job.start, now)
        self._remember_hosts(present, now)
        return present

    def _remember_hosts(self, present: list[Job], now: int) -> None:
        kept = {key: seen for key, seen in self._parallel_runs.items() if now - seen[0] < _PLACES_KEPT_MS}
        running = {(job.id, job.submit): (now, job) for job in present if job.start and (job.cpus or 0) > 1}
        self._parallel_runs = kept | running

    def _with_hosts(self, run: Job) -> Job:
        """Accounting names only a parallel job's first host, so take the rest from when it ran."""
        if seen := self._parallel_runs.get((run.id, run.submit)):
            job = seen[1]
            if job.cpus == run.cpus and job.start and job.start <= (run.end or 0):
                run.allocations, run.nodes, run.node_list = job.allocations, job.nodes, job.node_list
                run.gpus, run.mem = job.gpus, job.mem
        return run
