"""Programs from conda-forge, kept in the user's cache."""

import fcntl
import functools
import hashlib
import os
import shutil
from pathlib import Path

from tests.services.processes import Unavailable, run_checked


def micromamba():
    path = shutil.which("micromamba")
    if path is None:
        raise Unavailable("micromamba is not installed: this test uses it to fetch programs from conda-forge")
    return path


@functools.cache
def conda_programs(name, *packages):
    """Return the folder that has these packages' programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nodetide-tests")
    prefix = cache / f"{name}-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            run_checked([micromamba(), "create", "-y", "-p", prefix, "-c", "conda-forge", *packages], timeout=500)
            (prefix / "complete").touch()
    return prefix / "bin"
