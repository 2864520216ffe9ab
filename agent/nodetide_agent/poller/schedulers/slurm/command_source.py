"""The live cluster from Slurm's commands: sinfo, squeue, sdiag, sshare, and one more that takes turns."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence

from nodetide_agent.poller.schedulers.backend import SchedulerSources, once
from nodetide_agent.poller.schedulers.commands import CommandFailed, Commands
from nodetide_agent.poller.schedulers.errors import NotProvided, SchedulerError
from nodetide_agent.poller.schedulers.losses import uncounted
from nodetide_agent.poller.schedulers.slurm import scontrol, sinfo, squeue
from nodetide_agent.poller.schedulers.slurm.delimited import ColumnParsers, environment
from nodetide_agent.poller.schedulers.slurm.groups import with_allowed_users
from nodetide_agent.poller.schedulers.slurm.job_details import KnownDetails, read_details
from nodetide_agent.poller.schedulers.slurm.privacy import Hidden, Privacy, busy_nodes_lack_jobs
from nodetide_agent.poller.schedulers.slurm.statistics import parse_sdiag, parse_sshare
from nodetide_schemas.scheduler import FairShare, Job, Node

log = logging.getLogger("nodetide.poller")

_PRIVACY_EVERY_POLLS = 10
_PLATFORMS_EVERY_S = 3600.0
_NO_FAIR_SHARE = ("not running a supported priority plugin", "not running a supported accounting_storage plugin")


class CommandSource:
    def __init__(self, commands: Commands, job_details: bool = True) -> None:
        self.version: str | None = None
        self._commands = commands
        self._job_details = job_details
        self._details = KnownDetails()
        self._privacy = Privacy(self._run)
        self._privacy_checks = 0
        # Root sees everything, so its first polls can go to better use.
        self._polls_until_privacy = _PRIVACY_EVERY_POLLS if os.geteuid() == 0 else 0
        self._platforms: dict[str, tuple[str | None, str | None]] = {}
        self._platforms_due = 0.0

    def sources(self) -> SchedulerSources:
        cluster = once(self._read_sinfo)
        jobs = once(lambda: self._read_jobs(lambda: uncounted(cluster).nodes))
        return SchedulerSources(
            nodes=lambda: self._with_platforms(cluster().nodes),
            queues=lambda: with_allowed_users(uncounted(cluster).queues, uncounted(cluster).allowed_groups),
            jobs=jobs,
            shares=lambda: self._read_shares(jobs),
            statistics=lambda: parse_sdiag(self._run(["sdiag"])),
        )

    def _run(self, argv: Sequence[str]) -> str:
        return self._commands.run(argv, environment())

    def _rows(self, argv: Sequence[str], names: Sequence[str]) -> Iterator[list[str]]:
        columns = ColumnParsers(argv[0], names)
        return columns.rows(self._commands.stream([*argv, "-O", columns.option], environment()))

    def _read_sinfo(self) -> sinfo.Cluster:
        cluster = sinfo.read_rows(self._rows(["sinfo", "--all", "--local", "-N"], sinfo.COLUMNS))
        if not cluster.queues:
            raise SchedulerError("sinfo listed no node and no partition")
        self.version = cluster.version or self.version
        return cluster

    def _read_shares(self, jobs: Callable[[], object]) -> list[FairShare]:
        try:
            output = self._run(["sshare", "-nP", "-o", "Account,User,FairShare"])
        except CommandFailed as error:
            if any(words in error.stderr for words in _NO_FAIR_SHARE):
                raise NotProvided(str(error)) from None
            raise
        if os.geteuid() != 0:
            with contextlib.suppress(SchedulerError):
                uncounted(jobs)  # it learns what is private
            self._privacy.require("usage")
        if not output.strip():
            raise NotProvided("Slurm keeps no accounts, as when it runs without slurmdbd")
        return parse_sshare(output)

    def _read_jobs(self, read_nodes: Callable[[], list[Node]]) -> list[Job]:
        if "jobs" in self._privacy.private:
            _or_nothing(read_nodes)  # they are evidence only if they are read first
        jobs, resized = squeue.read_rows(self._rows(["squeue", "--all", "--local", "--states=all"], squeue.COLUMNS))
        nodes = _or_nothing(read_nodes)
        wanted = self._details.missing(jobs, resized, {node.name for node in nodes if node.gpus_alloc})
        # A wrapper may run Slurm's commands as another user than this process's.
        suspicious = len({job.uid for job in jobs}) <= 1 and busy_nodes_lack_jobs(nodes, jobs)
        self._use_spare_command(jobs, wanted, suspicious)
        self._privacy.require("jobs")
        if suspicious and "jobs" in self._privacy.private:
            raise Hidden("jobs", None)
        self._details.apply(jobs, resized)
        return jobs

    def _use_spare_command(self, jobs: list[Job], wanted: dict[str, Job], suspicious: bool) -> None:
        self._polls_until_privacy -= 1
        if suspicious or self._polls_until_privacy < 0:
            self._check_privacy()
        elif wanted and self._job_details:
            self._read_details(jobs, wanted)
        elif time.monotonic() >= self._platforms_due:
            self.read_platforms()
        elif os.geteuid() != 0:
            self._check_privacy()

    def _check_privacy(self) -> None:
        if self._privacy.level_matters and self._privacy_checks % 2:
            self._privacy.read_level()
        else:
            self._privacy.read_config(self._run(["scontrol", "show", "config"]))
        self._privacy_checks += 1
        self._polls_until_privacy = _PRIVACY_EVERY_POLLS

    def _read_details(self, jobs: list[Job], wanted: dict[str, Job]) -> None:
        only = list(wanted) if len(wanted) == 1 else []
        try:
            output = self._commands.stream(["scontrol", "--all", "--local", "-d", "show", "job", *only], environment())
            found = read_details(output, jobs, wanted)
        except SchedulerError as error:
            log.warning("new jobs are published without their CPUs and GPUs on each node: %s", error)
            found = {}
        self._details.learn(wanted, found)

    def read_platforms(self) -> None:
        """Learn each node's operating system and architecture, which sinfo does not print."""
        self._platforms_due = time.monotonic() + _PLATFORMS_EVERY_S
        with contextlib.suppress(SchedulerError):
            output = self._run(["scontrol", "--all", "--local", "-o", "show", "node"])
            records = uncounted(lambda: list(scontrol.read_nodes(output)))
            self._platforms = {node.name: (node.os, node.arch) for node in records if isinstance(node, Node)}

    def _with_platforms(self, nodes: list[Node]) -> list[Node]:
        for node in nodes:
            node.os, node.arch = self._platforms.get(node.name, (None, None))
        return nodes


def _or_nothing(read_nodes: Callable[[], list[Node]]) -> list[Node]:
    try:
        return read_nodes()
    except SchedulerError:
        return []
