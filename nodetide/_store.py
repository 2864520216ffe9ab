"""Opens the store that a command's settings lead to."""

import os

from nodetide_consumers.store import Store, open_store
from nodetide_runtime.paths import state_directory
from nodetide_schemas.settings import Settings


def store_url_in(data: str) -> str:
    return f"sqlite:///{os.path.abspath(os.path.join(data, 'history.db'))}"


def store_of(settings: Settings, *, read_only: bool) -> Store:
    """With none set, open the one that `nodetide up` uses by default."""
    url = settings.store or store_url_in(state_directory())
    return open_store(url, settings.cluster, read_only=read_only, password_file=settings.sink.password_file)
