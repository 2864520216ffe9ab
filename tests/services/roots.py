"""Other Debian releases, each in a folder that .ci/install-packages fills. The labs run their servers from these."""

import os
import sys
from pathlib import Path

from tests.services.processes import Unavailable

ROOTS = Path(os.environ.get("TEST_ROOTS", "/var/cache/nodetide-labs"))
CHECKOUT = Path(__file__).resolve().parents[2]

# A lab sees nothing of the machine but the folders that it is given, and `nodetide` needs these to run there.
NODETIDE_FOLDERS = (CHECKOUT, Path(sys.prefix), Path(sys.base_prefix))


def debian_root(suite, *paths):
    """Return the folder of a release (`trixie` or `sid`), or raise Unavailable unless it holds each of `paths`."""
    root = ROOTS / suite
    for path in paths:
        if not os.path.lexists(root / path):
            raise Unavailable(f"{root / path} is missing: run `.ci/install-packages full` as root")
    return root
