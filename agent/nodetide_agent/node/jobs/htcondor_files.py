"""The files in which HTCondor says which job a starter runs.

A job's owner controls its environment and its scratch folder, and could name another user's job there. So only what
HTCondor's own daemons wrote is believed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack

from nodetide_agent.node.files import read_if_possible

_MOST_AD_BYTES = 1 << 20
_SLOT_AD_ID = re.compile(rb'^JobId *= *"(\d{1,20}\.\d{1,20})"\s*$', re.MULTILINE)
_JOB_AD_NUMBER = re.compile(rb"^(ClusterId|ProcId) *= *(\d{1,20})\s*$", re.MULTILINE)

# These two are arguments of a starter. A job of the local universe has no slot, and its id is an argument too.
_SLOT = re.compile(rb"\0-a\0([\w.-]+)\0")
_LOCAL_JOB = re.compile(rb"\0-job-cluster\0(\d{1,20})\0-job-proc\0(\d{1,20})\0")

_STARTD_LINE = re.compile(rb"[\d/:. T-]+(?:\(\S+\) )*(?:(\S+): )?Remote job ID is (\d{1,20}\.\d{1,20})\n")
_STARTER_LINE = re.compile(
    rb"[\d/:. T-]+(?:\(\S+\) )*?\(pid:(\d{1,10})\) (?:\(\S+\) )*"
    rb"Starting a \w+ universe job with ID: (\d{1,20}\.\d{1,20})\n"
)


def id_in_scratch(execute: str, starter: int) -> str | None:
    """Read the id from the starter's folder in EXECUTE.

    Newer releases keep a world-readable `htcondor/.update.ad` there, from the slot's first update during the job.
    Older ones give the whole folder to the job's owner, so only root can read their `.job.ad`.
    """
    if found := _SLOT_AD_ID.search(_read_daemons_file(execute, f"dir_{starter}", "htcondor", ".update.ad")):
        return found[1].decode()
    numbers = dict(_JOB_AD_NUMBER.findall(_read_daemons_file(execute, f"dir_{starter}", ".job.ad")))
    return f"{int(numbers[b'ClusterId'])}.{int(numbers[b'ProcId'])}" if len(numbers) == 2 else None


def _read_daemons_file(execute: str, *names: str) -> bytes:
    """Return a file below EXECUTE if it has the same owner as EXECUTE, and otherwise nothing."""
    with ExitStack() as descriptors:
        try:
            descriptor = os.open(execute, os.O_PATH)
            descriptors.callback(os.close, descriptor)
            daemon_uid = os.fstat(descriptor).st_uid
            for name in names:
                # A link could lead to another job's file, and opening a pipe would never return.
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                descriptors.callback(os.close, descriptor)
            return os.read(descriptor, _MOST_AD_BYTES) if os.fstat(descriptor).st_uid == daemon_uid else b""
        except OSError:
            return b""


class _Log:
    """A daemon's log, which HTCondor renames to `.old` when it is full. Each line is read only once."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offsets: dict[int, int] = {}
        """How far each of the two files has been read, by inode."""

    def new_lines(self, pattern: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        """Yield the matching lines that were added since the last call."""
        offsets = {}
        for path in (f"{self._path}.old", self._path):
            try:
                with open(path, "rb") as file:
                    status = os.fstat(file.fileno())
                    offset = self._offsets.get(status.st_ino, 0)
                    # A new log can get the inode of the old one that it has pushed out.
                    offset = file.seek(offset if offset <= status.st_size else 0)
                    for line in file:
                        if not line.endswith(b"\n"):  # it is still being written
                            break
                        offset += len(line)
                        if b" ID" in line and (match := pattern.fullmatch(line)):
                            yield match
                    offsets[status.st_ino] = offset
            except FileNotFoundError:
                continue
        self._offsets = offsets


class DaemonLogs:
    """The startd and the starter each log a job's id before the job runs, and their logs are world-readable.

    Logs also quote users' text, such as arguments, which can hold a whole made-up line. So an id counts only if both
    logs give it, and the starter's log gives no other for that starter.
    """

    def __init__(self, root: str, folders: Collection[str]) -> None:
        self._root = root
        self._folders = folders
        self._logs: dict[str, _Log] = {}
        self._latest_in_slot: dict[bytes, bytes] = {}
        self._logged_by_starter: dict[int, set[bytes]] = {}

    def find_ids(self, starters: Collection[int]) -> dict[int, str]:
        ids, slots = {}, {}
        for starter in starters:
            arguments = read_if_possible(f"{self._root}/proc/{starter}/cmdline")
            if local := _LOCAL_JOB.search(arguments):
                ids[starter] = b".".join(local.groups()).decode()
            else:
                slots[starter] = slot[1] if (slot := _SLOT.search(arguments)) else b""
        folder = next((each for each in self._folders if os.path.exists(f"{each}/StartLog")), None)
        if folder is None or not slots:
            return ids
        for line in self._log(f"{folder}/StartLog").new_lines(_STARTD_LINE):
            self._latest_in_slot[line[1] or b""] = line[2]
        logged = defaultdict(set, self._logged_by_starter)
        for name in set(slots.values()):
            for line in self._log(f"{folder}/StarterLog{'.' if name else ''}{name.decode()}").new_lines(_STARTER_LINE):
                logged[int(line[1])].add(line[2])
        self._logged_by_starter = {}
        for starter, name in slots.items():
            if (job_id := self._latest_in_slot.get(name)) and logged[starter] == {job_id}:
                ids[starter] = job_id.decode()
            else:
                self._logged_by_starter[starter] = logged[starter]
        return ids

    def _log(self, path: str) -> _Log:
        return self._logs.setdefault(path, _Log(path))
