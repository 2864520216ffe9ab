"""Slurm as a back end of the poller."""

import logging
import os
import re
import shutil
from collections.abc import Iterable

from nodetide_agent.poller.schedulers.backend import Backend, SchedulerSources, UntrackedResources
from nodetide_agent.poller.schedulers.commands import Commands
from nodetide_agent.poller.schedulers.errors import NoAccounting
from nodetide_agent.poller.schedulers.slurm.command_source import CommandSource
from nodetide_agent.poller.schedulers.slurm.controller_cache import ControllerCache
from nodetide_agent.poller.schedulers.slurm.database import AccountingDatabase
from nodetide_agent.poller.schedulers.slurm.delimited import environment
from nodetide_agent.poller.schedulers.slurm.rest_source import RestSource
from nodetide_agent.poller.schedulers.slurm.sacct import Sacct
from nodetide_schemas.scheduler import Job, Node
from nodetide_schemas.settings import Settings

log = logging.getLogger("nodetide.poller")

_LATE_READ_S = 3600
_TRACKED = re.compile(r"^AccountingStorageTRES\s*= (\S+)", re.MULTILINE)
_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
_CONFIGURATIONS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/etc/slurm.conf", "/run/slurm/conf")


class SlurmBackend(Backend):
    accounting_step_s = 86_400.0
    time_used_is_current = True

    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        slurm = settings.slurm
        self._live = RestSource(slurm, commands) if slurm.rest_url else CommandSource(commands, slurm.job_details)
        self._accounting = AccountingDatabase(settings) if slurm.database else Sacct(commands)
        # A run is read again for as long as the overlap reaches it.
        self._controller_cache = ControllerCache(settings.poll.overlap + 2 * settings.poll.interval + _LATE_READ_S)

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        if settings.slurm.rest_url or settings.slurm.database:
            return True
        if not (squeue := shutil.which("squeue")):
            return False
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(squeue)))
        # Commands outside /usr/bin were put there on purpose, and may be built to look anywhere.
        if prefix != "/usr" or any(map(os.environ.get, _VARIABLES)) or any(map(os.path.exists, _CONFIGURATIONS)):
            return True
        log.info('Slurm is installed but not configured here, so it is not polled: poll.scheduler = "slurm" insists')
        return False

    @property
    def version(self) -> str | None:  # type: ignore[override]
        return self._live.version

    def sources(self) -> SchedulerSources:
        sources = self._live.sources()

        def read_jobs() -> list[Job]:
            listed = sources.jobs()
            self._controller_cache.note(listed)
            if isinstance(self._accounting, Sacct):
                self._accounting.note(listed)
            return listed

        return sources._replace(jobs=read_jobs) if self.settings.poll.accounting else sources

    def prepare_single_poll(self) -> None:
        if isinstance(self._live, CommandSource):
            self._live.read_platforms()

    def untracked_resources(self, nodes: Iterable[Node]) -> UntrackedResources | None:
        if not any(node.gpus for node in nodes):
            return None
        config = self.commands.run(["scontrol", "show", "config"], environment())
        tracked = setting[1].lower().split(",") if (setting := _TRACKED.search(config)) else []
        models = sorted({rate.gpu_model.lower() for rate in self.settings.report.rates if rate.gpu_model})
        needed = ["gres/gpu", *(f"gres/gpu:{model}" for model in models)]
        if not (missing := ",".join(name for name in needed if name not in tracked)):
            return None
        return UntrackedResources(
            f"AccountingStorageTRES lacks {missing}, so a job that the poller did not see running is billed without it",
            f"Add {missing} to AccountingStorageTRES in slurm.conf.",
        )

    def finished_runs(self, since: int, until: int) -> Iterable[Job]:
        slurm = self.settings.slurm
        if slurm.rest_url and not slurm.database and not shutil.which("sacct"):
            raise NoAccounting("sacct is not on PATH, and slurm.database is not set")
        runs = self._accounting.finished_runs(since // 1000, -(-until // 1000))
        self._controller_cache.complete(runs)
        return runs
