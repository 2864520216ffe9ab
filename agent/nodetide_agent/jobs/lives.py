"""Gives each life of a job one `since`, and remembers it across restarts of the agent.

The kernel keeps no birth time for a cgroup: its times are those of its inode's last load into the cache. A process's
start counts from the boot, whose wall-clock time moves when the clock is set. So the first estimate is written down.
"""

import logging
import os
from collections.abc import Collection, Mapping

import msgspec

from nodetide_agent.node.files import read_if_possible
from nodetide_schemas.record import Count, Seconds, Time

log = logging.getLogger(__name__)

FILE_NAME = "job-lives.json"
_VERSION = 1


class Life(msgspec.Struct, omit_defaults=True):
    since: Time
    marks: dict[str, int]
    """What a later life would not share: the inodes of a cgroup, or the start of a first process."""
    cpu_s: Seconds = 0.0
    """CPU time of a job without a cgroup, which the kernel forgets as processes exit."""
    cpu_before_s: Seconds = 0.0
    """CPU time that an earlier job left in the same cgroup."""
    oom_kills: Count = 0


class _Saved(msgspec.Struct):
    v: int
    boot: str
    lives: dict[str, Life]


class Lives:
    def __init__(self, root: str, folder: str | None) -> None:
        self._path = os.path.join(folder, FILE_NAME) if folder else None
        self._boot = read_if_possible(f"{root}/proc/sys/kernel/random/boot_id").decode(errors="replace").strip()
        self._lives = self._load()
        self._changed = False
        self._warned = False

    def find(self, key: str, marks: Mapping[str, int], estimate_ms: int) -> Life:
        """Return the life known under `key` unless its marks differ, and otherwise start one."""
        life = self._lives.get(key)
        if life is None or any(life.marks.get(name, mark) != mark for name, mark in marks.items()):
            return self.restart(key, marks, estimate_ms)
        life.marks.update(marks)
        return life

    def restart(self, key: str, marks: Mapping[str, int], estimate_ms: int) -> Life:
        since = max(estimate_ms, 0)
        if key in self._lives and self._lives[key].since == since:
            since += 1
        life = self._lives[key] = Life(since, dict(marks))
        self._changed = True
        return life

    def note_change(self) -> None:
        self._changed = True

    def keep_only(self, keys: Collection[str]) -> None:
        """Forget the jobs that have ended, and write down any change."""
        if self._changed or len(keys) != len(self._lives):
            self._lives = {key: life for key, life in self._lives.items() if key in keys}
            self.save()

    def save(self) -> None:
        self._changed = False
        if self._path is None:
            return
        try:
            # No fsync: the file is of no use after a reboot.
            with open(f"{self._path}.new", "wb") as file:
                file.write(msgspec.json.encode(_Saved(_VERSION, self._boot, self._lives)))
            os.replace(f"{self._path}.new", self._path)
        except OSError as error:
            if not self._warned:
                self._warned = True
                log.warning("cannot write %s (%s): a restart may change a job's `since`", self._path, error.strerror)

    def _load(self) -> dict[str, Life]:
        if self._path is None or not (content := read_if_possible(self._path)):
            return {}
        try:
            saved = msgspec.json.decode(content, type=_Saved)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s is damaged, and will be written anew: %s", self._path, error)
            return {}
        return saved.lives if (saved.v, saved.boot) == (_VERSION, self._boot) else {}
