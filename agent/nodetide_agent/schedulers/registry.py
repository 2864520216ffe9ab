"""Every scheduler, and every kind of saved file."""

from nodetide_agent.schedulers.backend import Backend
from nodetide_agent.schedulers.formats import SavedFormat
from nodetide_agent.schedulers.slurm.backend import SlurmBackend
from nodetide_agent.schedulers.slurm.saved import SLURM_FORMATS

BACKENDS: dict[str, type[Backend]] = {
    "slurm": SlurmBackend,
}
"""By the name that `poll.scheduler` takes. When that is unset, the first to be detected is used."""

SAVED_FORMATS: tuple[SavedFormat, ...] = (*SLURM_FORMATS,)
"""The first that recognises a file reads it."""
