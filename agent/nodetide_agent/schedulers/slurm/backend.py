"""Slurm as a back end of the poller."""

import shutil
from collections.abc import Iterable

from nodetide_agent.schedulers.backend import Backend, Sources
from nodetide_agent.schedulers.commands import Commands
from nodetide_agent.schedulers.errors import NoAccounting
from nodetide_agent.schedulers.slurm.command_source import CommandSource
from nodetide_agent.schedulers.slurm.database import AccountingDatabase
from nodetide_agent.schedulers.slurm.rest_source import RestSource
from nodetide_agent.schedulers.slurm.sacct import Sacct
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings


class SlurmBackend(Backend):
    accounting_step_s = 86_400.0

    def __init__(self, settings: Settings, commands: Commands) -> None:
        super().__init__(settings, commands)
        slurm = settings.slurm
        self._live = RestSource(slurm, commands) if slurm.rest_url else CommandSource(commands, slurm.job_details)
        self._accounting = AccountingDatabase(settings) if slurm.database else Sacct(commands)

    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return bool(settings.slurm.rest_url or settings.slurm.database or shutil.which("squeue"))

    @property
    def version(self) -> str | None:  # type: ignore[override]
        return self._live.version

    def sources(self) -> Sources:
        return self._live.sources()

    def prepare_single_poll(self) -> None:
        if isinstance(self._live, CommandSource):
            self._live.read_platforms()

    def finished_runs(self, since: int, until: int) -> Iterable[Job]:
        slurm = self.settings.slurm
        if slurm.rest_url and not slurm.database and not shutil.which("sacct"):
            raise NoAccounting("sacct is not on PATH, and slurm.database is not set")
        return self._accounting.finished_runs(since // 1000, -(-until // 1000))
