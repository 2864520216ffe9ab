"""Gives each life of a job one `since`, and remembers it across restarts of the agent.

The kernel keeps no birth time for a cgroup: its times are those of its inode's last load into the cache. A process's
start counts from the boot, whose wall-clock time moves when the clock is set. So the first estimate is written down.
"""

import logging
import os
import queue
import threading
from collections import deque
from collections.abc import Collection, Mapping

import msgspec

from nodetide_agent.node.files import read_if_possible
from nodetide_runtime.private_files import private_opener
from nodetide_schemas.record import Count, Seconds, Time

log = logging.getLogger(__name__)

FILE_NAME = "job-lives.json"
_VERSION = 1
_DISK_PATIENCE_S = 0.5


class LifeRecord(msgspec.Struct, omit_defaults=True):
    since: Time
    marks: dict[str, int]
    """What a later life would not share: the inodes of a cgroup, or the start of a first process and its user."""
    cpu_s: Seconds = 0.0
    """CPU time of a job without a cgroup, which the kernel forgets as processes exit."""
    cpu_before_s: Seconds = 0.0
    """CPU time that the kernel counts but that is another job's: an earlier one in the same cgroup, or one whose
    processes this session has waited for."""
    oom_kills: Count = 0


class _Saved(msgspec.Struct):
    v: int
    boot: str
    lives: dict[str, LifeRecord]
    job_ids: dict[str, str] = {}


class _File:
    """Reads and writes in a thread of its own, so that a disk that hangs never holds up a sample."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._content = b""
        self._unwritten: deque[bytes] = deque(maxlen=1)
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._was_read = threading.Event()
        self._thread = threading.Thread(target=self._work, name="job-lives", daemon=True)
        self._thread.start()

    def read(self) -> bytes:
        self._was_read.wait(_DISK_PATIENCE_S)
        return self._content

    def write(self, content: bytes) -> None:
        self._unwritten.append(content)
        if self._bell.empty():
            self._bell.put(True)

    def close(self) -> None:
        self._bell.put(False)
        self._thread.join(_DISK_PATIENCE_S)

    def _work(self) -> None:
        self._content = read_if_possible(self._path)
        self._was_read.set()
        warned = False
        while self._bell.get():
            if not self._unwritten:
                continue
            content = self._unwritten.pop()
            try:
                # No fsync: the file is of no use after a reboot.
                with open(f"{self._path}.new", "wb", opener=private_opener) as file:
                    file.write(content)
                os.replace(f"{self._path}.new", self._path)
            except OSError as error:
                if not warned:
                    warned = True
                    log.warning("cannot write %s (%s): a restart may change `since`", self._path, error.strerror)


class Lives:
    def __init__(self, root: str, folder: str | None) -> None:
        self._file = _File(os.path.join(folder, FILE_NAME)) if folder else None
        self._boot = read_if_possible(f"{root}/proc/sys/kernel/random/boot_id").decode(errors="replace").strip()
        saved = self._load()
        self._lives = saved.lives if saved else {}
        self.job_ids = saved.job_ids if saved else {}
        """The ids of jobs that are followed under another key. The files that gave them may not last as long."""
        self._changed = False
        self._in_use = False

    def get(self, key: str) -> LifeRecord | None:
        return self._lives.get(key)

    def find(self, key: str, marks: Mapping[str, int], estimate_ms: int) -> LifeRecord:
        """Return the life known under `key` unless its marks differ, and otherwise start one."""
        life = self._lives.get(key)
        if life is None or any(life.marks.get(name, mark) != mark for name, mark in marks.items()):
            return self.restart(key, marks, estimate_ms)
        life.marks.update(marks)
        return life

    def restart(self, key: str, marks: Mapping[str, int], estimate_ms: int) -> LifeRecord:
        since = max(estimate_ms, 0)
        if key in self._lives and self._lives[key].since == since:
            since += 1
        life = self._lives[key] = LifeRecord(since, dict(marks))
        self._changed = True
        return life

    def remember_ids(self, job_ids: dict[str, str]) -> None:
        self._changed |= job_ids != self.job_ids
        self.job_ids = job_ids

    def note_change(self) -> None:
        self._changed = True

    def keep_only(self, keys: Collection[str]) -> None:
        """Forget the jobs that have ended, and write down any change."""
        self._in_use = True
        if self._changed or len(keys) != len(self._lives):
            self._lives = {key: life for key, life in self._lives.items() if key in keys}
            self._save()

    def close(self) -> None:
        if self._in_use:
            self._save()
        if self._file:
            self._file.close()

    def _save(self) -> None:
        self._changed = False
        if self._file:
            self._file.write(msgspec.json.encode(_Saved(_VERSION, self._boot, self._lives, self.job_ids)))

    def _load(self) -> _Saved | None:
        if self._file is None or not (content := self._file.read()):
            return None
        try:
            saved = msgspec.json.decode(content, type=_Saved)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s is damaged, and will be written anew: %s", FILE_NAME, error)
            return None
        return saved if (saved.v, saved.boot) == (_VERSION, self._boot) else None
