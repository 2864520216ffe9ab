"""Holding more records than fit in memory."""

import contextlib
import os
import pickle
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from nodetide_schemas.errors import NodetideError

T = TypeVar("T")

MOST_BYTES_IN_MEMORY = 8 << 20


class Spill(Generic[T]):
    """Items in numbered groups. Once they are many, they move to a temporary file that only this process can open."""

    def __init__(self) -> None:
        self._held: list[tuple[int, bytes]] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._blocks: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, group: int, item: T) -> None:
        self._held.append((group, pickled := pickle.dumps(item)))
        self._held_bytes += len(pickled)
        if self._held_bytes > MOST_BYTES_IN_MEMORY:
            self._move_to_file()

    def groups(self) -> Iterator[Iterator[T]]:
        """Give each group's items in the order in which they came. If all are still in memory, they are one group."""
        if self._file is None:
            yield (pickle.loads(item) for _, item in self._held)
            return
        self._move_to_file()
        for _, blocks in sorted(self._blocks.items()):
            yield self._read(self._file, blocks)

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # what could not be written is no longer needed
                self._file.close()

    def _move_to_file(self) -> None:
        by_group = defaultdict(list)
        for group, item in self._held:
            by_group[group].append(item)
        self._held, self._held_bytes = [], 0
        try:
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for group, items in by_group.items():
                self._blocks[group].append((file.tell(), file.write(zlib.compress(pickle.dumps(items), 1))))
            file.flush()
        except OSError as error:
            raise NodetideError(f"cannot write a temporary file: {error.strerror}. TMPDIR sets where") from None

    @staticmethod
    def _read(file: IO[bytes], blocks: list[tuple[int, int]]) -> Iterator[T]:
        for offset, length in blocks:
            yield from map(pickle.loads, pickle.loads(zlib.decompress(os.pread(file.fileno(), length, offset))))
