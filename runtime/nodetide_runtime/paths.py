"""Where nodetide keeps its files unless told otherwise."""

import os


def state_directory() -> str:
    """Return the folder for this user's spool, checkpoints and the data of `up`."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "nodetide")
