"""Opens the store that a command's settings lead to."""

import os

from nodetide_consumers.archive.opening import open_history
from nodetide_consumers.store import Store
from nodetide_runtime.paths import state_directory
from nodetide_schemas.settings import Settings


def store_url_in(data: str) -> str:
    return f"sqlite:///{os.path.abspath(os.path.join(data, 'history.db'))}"


def store_of(settings: Settings, *, read_only: bool) -> Store:
    """With none set, open the one that `nodetide up` uses by default."""
    url = settings.store or store_url_in(state_directory())
    return open_history(url, settings, read_only=read_only)
