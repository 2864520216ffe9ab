"""Every sample that Kafka has not acknowledged: on disk when that works, and otherwise in bounded memory."""

import logging
import time

from nodetide_agent.node.delivery.disk import DiskSpool
from nodetide_agent.node.delivery.entry import NOT_ON_DISK, SpoolEntry

log = logging.getLogger(__name__)

_SYNC_EVERY_S = 5.0
_WARN_EVERY_S = 600.0


class Spool:
    """Not thread-safe. It raises SpoolInUse if another agent has the folder, and never raises for a bad disk."""

    def __init__(self, folder: str, cluster: str, disk_bytes: int, memory_bytes: int) -> None:
        self._folder = folder
        self._cluster = cluster
        self._disk_limit = disk_bytes
        self._memory_limit = memory_bytes
        self._disk: DiskSpool | None = None
        self._memory: dict[SpoolEntry, None] = {}  # an ordered set
        self._memory_used = 0
        self._unsaved_drops = 0
        self._warned_drops = 0
        self._next_drop_warning = self._next_disk_warning = self._next_sync = 0.0
        self._had_backlog = False
        self.in_flight: set[SpoolEntry] = set()
        self.in_memory = not disk_bytes
        if disk_bytes:
            self._move_to_disk()
        else:
            log.warning("agent.spool_mib is 0, so samples wait for Kafka in memory and a restart loses them")

    @property
    def pending(self) -> int:
        return len(self._memory) + (self._disk.progress.pending if self._disk else 0)

    @property
    def dropped(self) -> int:
        return self._unsaved_drops + (self._disk.progress.dropped if self._disk else 0)

    def add(self, entry: SpoolEntry) -> None:
        self._memory[entry] = None
        self._memory_used += len(entry.payload)
        if self._disk_limit:
            self._move_to_disk()
        while self._memory_used > self._memory_limit:
            oldest = next(held for held in self._memory if held is entry or held not in self.in_flight)
            if oldest is entry:
                break
            self.drop(oldest)

    def holds(self, entry: SpoolEntry) -> bool:
        if self._disk is None or entry.index == NOT_ON_DISK:
            return entry in self._memory
        return self._disk.progress.any_pending(entry.index, entry.index + 1)

    def oldest(self) -> SpoolEntry | None:
        """Return the oldest entry that is not in flight."""
        try:
            if self._disk and (entry := self._disk.oldest(self.in_flight)):
                return entry
        except OSError as error:
            self._warn_of_disk("read", error)
        return next((entry for entry in self._memory if entry not in self.in_flight), None)

    def remove(self, entry: SpoolEntry) -> bool:
        """Remove an entry without counting a drop, and return whether the spool held it."""
        if self._disk and entry.index != NOT_ON_DISK:
            return bool(self._disk.progress.remove(entry.index, entry.index + 1))
        if entry not in self._memory:
            return False
        self._forget(entry)
        return True

    def drop(self, entry: SpoolEntry) -> None:
        self.count_drops(self.remove(entry))

    def count_drops(self, count: int) -> None:
        self._unsaved_drops += count

    def save(self, *, final: bool = False) -> None:
        """Record what has been delivered and dropped, for the next agent."""
        if self.dropped != self._warned_drops:
            self._warn_of_drops()
        if self._disk is None:
            return
        progress = self._disk.progress
        progress.dropped += self._unsaved_drops
        self._unsaved_drops = 0
        progress.held_in_memory = len(self._memory)
        # Sync only when there is a backlog. Otherwise Kafka acknowledges a sample sooner than a sync would finish.
        backlog = progress.pending > (0 if final else 1)
        try:
            self._disk.save()
            if backlog and (final or time.monotonic() >= self._next_sync):
                self._next_sync = time.monotonic() + _SYNC_EVERY_S
                self._disk.sync()
                self._disk.delete_delivered()
            elif self._had_backlog and not backlog:
                self._disk.delete_delivered()
        except OSError as error:
            self._warn_of_disk("update", error)
        self._had_backlog = backlog

    def close(self) -> None:
        self.save(final=True)
        if self._memory:
            log.warning("%d samples that were only in memory are lost", len(self._memory))
        if self._disk:
            self._disk.close()

    def _move_to_disk(self) -> None:
        try:
            if self._disk is None:
                self._disk = DiskSpool(self._folder, self._cluster, self._disk_limit)
                self._warned_drops += self._disk.progress.dropped
            while self._memory:
                self._write(self._disk, next(iter(self._memory)))
        except OSError as error:
            if not self.in_memory:
                problem = f"cannot write to the spool {self._folder}: {error.strerror}"
                log.warning("%s; samples wait for Kafka in memory until it can", problem)
            self.in_memory = True
        else:
            if self.in_memory:
                log.info("the spool %s is in use again", self._folder)
            self.in_memory = False

    def _write(self, disk: DiskSpool, entry: SpoolEntry) -> None:
        try:
            disk.append(entry, self.in_flight)
        finally:
            # Making room can fail after the write has succeeded.
            if entry.index != NOT_ON_DISK:
                self._forget(entry)

    def _forget(self, entry: SpoolEntry) -> None:
        del self._memory[entry]
        self._memory_used -= len(entry.payload)

    def _warn_of_drops(self) -> None:
        if time.monotonic() >= self._next_drop_warning:
            self._next_drop_warning = time.monotonic() + _WARN_EVERY_S
            new, self._warned_drops = self.dropped - self._warned_drops, self.dropped
            log.warning("the spool was full or damaged, and dropped %d samples (%d in all)", new, self.dropped)

    def _warn_of_disk(self, action: str, error: OSError) -> None:
        if time.monotonic() >= self._next_disk_warning:
            self._next_disk_warning = time.monotonic() + _WARN_EVERY_S
            log.warning("cannot %s the spool %s: %s", action, self._folder, error.strerror)
