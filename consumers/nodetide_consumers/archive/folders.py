"""Where an archive's files are kept. A file appears whole or not at all, and of two writers of a name only one wins."""

import fcntl
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import ArrowInvalid, fs

from nodetide_consumers.store import StoreUnavailable
from nodetide_runtime.private_files import close_to_others

OWN = "_nodetide"
"""The folder of all that is not data. Spark and pandas skip a name that begins with an underscore."""

_DRAFTS = f"{OWN}/drafts"
_LOCK = f"{OWN}/lock"
_ABANDONED_AFTER_S = 86_400

Change = Callable[[bytes], bytes | None]
"""Gives a file's new content, or None to leave it."""


class File(NamedTuple):
    name: str
    """Its path below the archive's root."""
    size: int
    modified: int

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]


class Folder(ABC):
    def __init__(self, url: str, root: str, filesystem: Any) -> None:
        self.url, self.root, self.filesystem = url, root, filesystem

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn any failure into StoreUnavailable."""
        try:
            yield
        except (OSError, ArrowInvalid) as error:
            raise StoreUnavailable(f"cannot use the archive {self.url}: {error}") from None

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def entries(self, folder: str) -> list[File]:
        """Return the files and folders that are directly in a folder, in the order of their names."""
        with self.reaching():
            found = self.filesystem.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True))
        return sorted(File(f"{folder}/{each.base_name}", each.size or 0, each.mtime_ns or 0) for each in found)

    def read(self, name: str) -> bytes | None:
        with self.reaching(), suppress(FileNotFoundError), self.filesystem.open_input_stream(self.path(name)) as file:
            return bytes(file.read())
        return None

    def delete(self, name: str) -> None:
        with self.reaching(), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def delete_folder(self, name: str) -> None:
        with self.reaching(), suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path(name))

    @abstractmethod
    def prepare(self) -> None:
        """Make it ready for writing."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bool:
        """Add a file durably. Return False, and change nothing, if the name is taken."""

    @abstractmethod
    def rewrite(self, name: str, change: Change) -> None:
        """Replace a file without undoing anyone else's change of it. `change` may be called several times."""


class LocalFolder(Folder):
    def __init__(self, url: str, root: str) -> None:
        super().__init__(url, root, fs.LocalFileSystem())

    def prepare(self) -> None:
        with self.reaching():
            if not os.path.isdir(self.path(OWN)):
                os.makedirs(self.root, 0o700, exist_ok=True)
                if not os.listdir(self.root):
                    close_to_others(self.root)
            _make_folder(Path(self.path(_DRAFTS)))
        for draft in self.entries(_DRAFTS):
            if draft.modified < (time.time() - _ABANDONED_AFTER_S) * 1e9:
                self.delete(draft.name)

    def create(self, name: str, content: bytes) -> bool:
        path = Path(self.path(name))
        with self.reaching(), self._draft(content) as draft:
            _make_folder(path.parent)
            try:
                os.link(draft, path)  # unlike a rename, it fails if the name is taken
            except FileExistsError:
                return False
            _sync(path.parent)
        return True

    def rewrite(self, name: str, change: Change) -> None:
        path = Path(self.path(name))
        self.create(_LOCK, b"")
        with self.reaching(), open(self.path(_LOCK), "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (old := self.read(name)) is not None and (content := change(old)) is not None:
                with self._draft(content) as draft:
                    os.replace(draft, path)
                _sync(path.parent)

    @contextmanager
    def _draft(self, content: bytes) -> Iterator[Path]:
        path = Path(self.path(_DRAFTS), secrets.token_hex(8))
        try:
            path.write_bytes(content)
            _inherit_access(path)
            _sync(path)
            yield path
        finally:
            path.unlink(missing_ok=True)


def _inherit_access(path: Path) -> None:
    """Whoever may read the archive's folder may read all of it, whatever the umask, and even if root ran `forget`."""
    above = path.parent.stat()
    with suppress(PermissionError):
        os.chown(path, above.st_uid if os.geteuid() == 0 else -1, above.st_gid)
    with suppress(PermissionError):
        path.chmod(above.st_mode & (0o2777 if path.is_dir() else 0o666))


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _inherit_access(path)
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
