"""Reading the recent end of an accounting log, which may hold years."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

from nodetide_agent.poller.schedulers.errors import NoAccounting, SchedulerError

_PROBE_BYTES = 256 << 10
# Records are appended when they arrive, which is only roughly in the order in which their jobs ended.
_DISORDER_MS = 600_000

EndOfLine = Callable[[str], int | None]


def log_folder(folder: Path | None, scheduler: str, *, named: bool) -> list[Path]:
    """List the folder that holds a scheduler's accounting. `named` says that a setting chose it."""
    cure = "run the poller on a host that has it, or set schedulers.accounting_log"
    if folder is None:
        raise NoAccounting(f"{scheduler}'s accounting log was not found: {cure}")
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        error = SchedulerError if named else NoAccounting
        raise error(f"{scheduler}'s accounting is not in {folder}: {cure}") from None
    except OSError as failure:
        raise SchedulerError(f"cannot read {folder}: {failure.strerror}") from None


def rotations(log: Path | None, scheduler: str, *, named: bool) -> list[Path]:
    """Find a log and its rotated copies, such as `accounting.0.gz`. Before the first job ends there are none."""
    files = log_folder(log.parent if log else None, scheduler, named=named)
    assert log is not None
    if log.is_dir():
        raise SchedulerError(f"{log} is a folder: set schedulers.accounting_log to the log itself")
    pattern = re.compile(re.escape(log.name) + r"(?:[.-][0-9.-]+)?(?:\.gz)?")
    found = [path for path in files if pattern.fullmatch(path.name)]
    if named and not found:
        raise SchedulerError(f"{log} does not exist: check schedulers.accounting_log")
    return found


def recent_lines(paths: Iterable[Path], since: int, end_of_line: EndOfLine) -> Iterator[str]:
    """Give the whole lines written from about `since` on, oldest file first."""
    oldest = since - _DISORDER_MS
    try:
        for changed, path in sorted((path.stat().st_mtime * 1000, path) for path in paths):
            if changed < oldest:
                continue
            compressed = path.suffix == ".gz"
            with gzip.open(path) if compressed else path.open("rb") as file:
                if not compressed:
                    _seek_before(file, oldest, end_of_line)
                # A line with no end is still being written.
                yield from (line.decode(errors="replace").rstrip("\r\n") for line in file if line.endswith(b"\n"))
    except (OSError, EOFError, zlib.error) as error:
        raise SchedulerError(f"cannot read the accounting log: {error}") from None


def _seek_before(file: BufferedIOBase, moment: int, end_of_line: EndOfLine) -> None:
    """Step back from the end, twice as far each time, to a stretch in which every record is older than `moment`."""
    length = file.seek(0, os.SEEK_END)
    distance = _PROBE_BYTES
    while distance < length:
        file.seek(length - distance)
        lines = file.read(_PROBE_BYTES).decode(errors="replace").split("\n")[1:-1]
        if max(filter(None, map(end_of_line, lines)), default=moment) < moment:
            file.seek(length - distance)
            file.readline()
            return
        distance *= 2
    file.seek(0)


def read_shell_settings(path: Path) -> dict[str, str]:
    """Read a file of `NAME=value` lines, such as pbs.conf. One that cannot be read sets nothing."""
    try:
        text = path.read_text(errors="replace")
    except OSError:
        return {}
    return {name: value.strip().strip("\"'") for name, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}
