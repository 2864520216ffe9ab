"""Disks that are small enough to fill."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tests.services.processes import Unavailable, run_checked


@contextlib.contextmanager
def small_disk(folder: Path, size: str = "16m") -> Iterator[Path]:
    folder.mkdir(parents=True)
    if run_checked(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=False).returncode:
        raise Unavailable("a disk that can be filled needs the right to mount a tmpfs: run as root")
    try:
        yield folder
    finally:
        run_checked(["umount", "--lazy", folder], check=False)


def fill_disk(folder: Path) -> None:
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass
