"""The kinds of saved Slurm output."""

from nodetide_agent.schedulers.formats import SavedFormat

SLURM_FORMATS: tuple[SavedFormat, ...] = ()
