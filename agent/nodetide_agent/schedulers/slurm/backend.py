"""Slurm as a back end of the poller."""

import shutil

from nodetide_agent.schedulers.backend import Backend
from nodetide_schemas.settings import Settings


class SlurmBackend(Backend):
    @classmethod
    def detect(cls, settings: Settings) -> bool:
        return shutil.which("squeue") is not None
