"""Cheap reads of the kernel's files."""

import os
import resource

_CHUNK = 16_384
_NUMBER_CHUNK = 32
# The kernel fills a page with whole lines for each read, so half a page or less is the end of the file.
_SURELY_LAST_CHUNK = 2048
_NEWLINE = ord("\n")


def read_file(path: str, *, long_records: bool = False) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while chunk := os.read(descriptor, _CHUNK):
            content += chunk
            if len(chunk) <= _SURELY_LAST_CHUNK and not long_records:
                break
        return content
    finally:
        os.close(descriptor)


def read_if_possible(path: str) -> bytes:
    """Return a file's content, or nothing if it is missing or denied."""
    try:
        return read_file(path)
    except OSError:
        return b""


def read_number(path: str) -> int | None:
    content = read_if_possible(path).strip()
    return int(content) if content.isdigit() else None


def list_folder(path: str) -> list[str]:
    """Return a folder's names in order, or none if it is missing or denied."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def is_live(path: str) -> bool:
    """Tell the kernel's own file systems, which have no blocks, from a saved copy of one."""
    try:
        return os.statvfs(path).f_blocks == 0
    except OSError:
        return False


def number_after(content: bytes, key: bytes) -> int | None:
    """Return the number on the line that starts with `key`, which includes its separator."""
    start = content.find(key)
    if start > 0 and content[start - 1] != _NEWLINE:
        start = content.find(b"\n" + key, start) + 1 or -1
    if start < 0:
        return None
    start += len(key)
    return unsigned(content[start : start + 40].split(None, 1)[0])


def unsigned(text: bytes) -> int:
    """Parse a count, refusing one that no message could carry."""
    number = int(text)
    if not 0 <= number < 2**63:
        raise ValueError(f"{number} is out of range")
    return number


def amount(text: bytes) -> float:
    """Parse a decimal number, refusing one that no message could carry."""
    number = float(text)
    if not 0 <= number <= 1e18:
        raise ValueError(f"{number} is out of range")
    return number


class KernelFile:
    """A file of short lines that is read again and again.

    It stays open, which halves the cost of a read, while half of the process's descriptors are still free.
    """

    __slots__ = ("_chunk", "_descriptor", "_last_key", "path")

    def __init__(self, path: str, *, one_number: bool = False, last_key: bytes = b"") -> None:
        """The lines after the one with `last_key` may be left unread."""
        self.path = path
        self._chunk = _NUMBER_CHUNK if one_number else _CHUNK
        self._last_key = last_key
        self._descriptor = -1

    @property
    def is_open(self) -> bool:
        return self._descriptor >= 0

    def read(self) -> bytes:
        if self._descriptor < 0 and not self._hold():
            return read_file(self.path)
        try:
            content = chunk = os.pread(self._descriptor, self._chunk, 0)
            while len(chunk) > _SURELY_LAST_CHUNK and not (self._last_key and self._last_key in content):
                chunk = os.pread(self._descriptor, _CHUNK, len(content))
                content += chunk
        except OSError:
            self.close()
            raise
        return content

    def _hold(self) -> bool:
        # A saved copy is opened each time: unlike the kernel's files, it stays readable once it is deleted.
        if not is_live(self.path):
            return False
        descriptor = os.open(self.path, os.O_RDONLY)
        # Descriptors are handed out lowest first, so the number says how many are in use.
        if descriptor >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        return True

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def __del__(self) -> None:
        self.close()
