"""Keeps nodetide's own files from the other users of a machine, whatever the umask."""

import os
import pwd
import stat
from contextlib import suppress

_ACCESS_LIST = "system.posix_acl_access"

PathLike = str | os.PathLike[str]


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`, with which a new file is for its owner alone."""
    return os.open(path, flags, 0o600)


def make_private_folder(path: PathLike) -> None:
    """Make a folder that is nodetide's own, or close one that an earlier release left open."""
    os.makedirs(path, 0o700, exist_ok=True)
    close_to_others(path)


def make_private_database(path: PathLike) -> None:
    """Make an empty SQLite file, or close one that is open. SQLite gives its other files the mode of this one."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), 0o700, exist_ok=True)
    # Closing any descriptor of a file drops this process's locks on it, so an existing file must not be opened.
    with suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    for suffix in ("", "-wal", "-shm", "-journal"):
        close_to_others(os.path.realpath(path) + suffix)


def close_to_others(path: PathLike) -> None:
    """Take away the access that a usual umask gave, and keep what a site has granted to a group on purpose."""
    # Only a file's owner may change its mode, and the owner's own role does that.
    with suppress(OSError):
        status = os.stat(path)
        if status.st_mode & stat.S_IRWXO:
            closed = stat.S_IRWXO if _has_a_chosen_group(path, status) else stat.S_IRWXO | stat.S_IRWXG
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~closed)


def _has_a_chosen_group(path: PathLike, status: os.stat_result) -> bool:
    """Every new file gets its owner's primary group, and on many clusters that holds all users."""
    with suppress(OSError):
        if _ACCESS_LIST in os.listxattr(path):
            return True
    try:
        return status.st_gid != pwd.getpwuid(status.st_uid).pw_gid
    except KeyError:
        return status.st_gid != os.getegid()
