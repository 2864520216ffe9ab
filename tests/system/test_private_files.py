"""What other users of the machine can do with nodetide's files."""

import os
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest

from nodetide_consumers.store import open_store
from tests.services.command import Nodetide
from tests.services.processes import Unavailable, open_directory, wait_until
from tests.system.running import get, start_up


@pytest.fixture
def folder():
    """A folder that anyone may enter, as one that a user gives to `--data` often is."""
    if os.geteuid():
        raise Unavailable("acting as other users needs root")
    with open_directory("private") as directory:
        yield directory


def readable_by(user, folder, **ids):
    found = subprocess.run(["find", folder, "-type", "f", "-readable"], user=user, capture_output=True, **ids)
    return {os.path.basename(os.fsdecode(path)) for path in found.stdout.splitlines()}


def old_history(folder, mode, group=-1):
    """Make a store with the mode that 0.1.0 left, and return a connection that keeps SQLite's other files there."""
    open_store(f"sqlite:///{folder}/history.db", "default").close()
    connection = sqlite3.connect(folder / "history.db")
    connection.execute("SELECT COUNT(*) FROM runs")
    for name in ("history.db", "history.db-wal", "history.db-shm"):
        os.chown(folder / name, -1, group)
        os.chmod(folder / name, mode)
    return closing(connection)


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_no_file_of_up_is_open_to_another_user_even_of_the_same_group(folder, is_upgrade):
    data = folder / "data"
    data.mkdir(0o755)
    with Nodetide(folder / "home") as nodetide:
        if is_upgrade:
            with old_history(data, 0o644):
                assert "history.db" in readable_by("nobody", data)
        _, url = start_up(nodetide, "--data", data, "--interval", "1", umask=0)
        wait_until(lambda: get(url, "nodes", up="true")["items"], what="a sample")

        assert {"history.db", "log.db"} <= readable_by("root", data)
        for place in (data, nodetide.state_home):
            assert readable_by("nobody", place, group=os.getegid()) == set()


@pytest.mark.parametrize(
    ("mode", "group", "left"),
    [(0o644, -1, 0o600), (0o666, -1, 0o600), (0o660, -1, 0o660), (0o664, 4321, 0o660), (0o640, 4321, 0o640)],
)
def test_a_group_that_was_granted_access_on_purpose_keeps_it(folder, mode, group, left):
    with old_history(folder, mode, group), open_store(f"sqlite:///{folder}/history.db", "default"):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.glob("history.db*")}
        assert modes.pop("history.db-reserve") == 0o600  # it holds no data
        assert set(modes.values()) == {left}
