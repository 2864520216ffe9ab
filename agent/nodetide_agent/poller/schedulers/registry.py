"""Every scheduler, and every kind of saved file."""

from nodetide_agent.poller.schedulers.backend import Backend
from nodetide_agent.poller.schedulers.fork.backend import ForkBackend
from nodetide_agent.poller.schedulers.formats import SavedFormat, StreamedFormat
from nodetide_agent.poller.schedulers.gridengine.backend import GridEngineBackend
from nodetide_agent.poller.schedulers.gridengine.saved import GRIDENGINE_FORMATS
from nodetide_agent.poller.schedulers.htcondor.backend import HtcondorBackend
from nodetide_agent.poller.schedulers.htcondor.saved import HTCONDOR_FORMATS
from nodetide_agent.poller.schedulers.lsf.backend import LsfBackend
from nodetide_agent.poller.schedulers.lsf.saved import LSF_FORMATS
from nodetide_agent.poller.schedulers.pbs.backend import PbsBackend
from nodetide_agent.poller.schedulers.pbs.saved import PBS_FORMATS
from nodetide_agent.poller.schedulers.slurm.backend import SlurmBackend
from nodetide_agent.poller.schedulers.slurm.saved import SLURM_FORMATS

BACKENDS: dict[str, type[Backend]] = {
    "slurm": SlurmBackend,
    "pbs": PbsBackend,
    "gridengine": GridEngineBackend,
    "lsf": LsfBackend,
    "htcondor": HtcondorBackend,
    "fork": ForkBackend,
}
"""By the name that `poll.scheduler` takes. When that is unset, the first to be detected is used."""

SAVED_FORMATS: tuple[SavedFormat | StreamedFormat, ...] = (
    *PBS_FORMATS,
    *GRIDENGINE_FORMATS,
    *LSF_FORMATS,
    *HTCONDOR_FORMATS,
    *SLURM_FORMATS,
)
"""The first that recognises a file reads it."""
