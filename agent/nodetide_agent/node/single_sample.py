"""One sample, for a person to look at."""

import logging
import os
import time

from nodetide_agent.node.files import is_live
from nodetide_agent.node.run import node_name
from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)

_RATES_OVER_S = 1.0


def sample_once(settings: Settings) -> Sample:
    """Read a running machine twice, to have rates, and a saved copy of one once."""
    root = settings.node.root
    if not os.path.isdir(root):
        raise NodetideError(f"{root} is not a folder: give the folder that holds proc and sys")
    if not any(os.path.isdir(os.path.join(root, name)) for name in ("proc", "sys")):
        log.warning("%s holds neither proc nor sys, so the sample is empty", root)
    sampler = Sampler(settings, node_name(settings))
    try:
        if is_live(os.path.join(root, "proc")):
            sampler.take("sample", 0)
            time.sleep(_RATES_OVER_S)
        return sampler.take("sample", 0)
    finally:
        sampler.close()
