"""Publishing every finished run, across downtime and late rows."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nodetide_agent.poller.checkpoint import Checkpoint
from nodetide_agent.poller.schedulers.backend import Backend
from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.errors import TimedOut
from nodetide_agent.poller.schedulers.losses import Losses, counting
from nodetide_agent.poller.suspensions import earliest_possible_end
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot, run_key
from nodetide_schemas.settings import Settings

Send = Callable[[Iterable[tuple[str, bytes]]], None]
BackfillProgress = Callable[[float, int], None]
"""Told the share of a backfill that is done, and the runs published so far."""

# Nearly all late rows are seconds late, so the whole overlap is read only now and then.
_SHORT_OVERLAP_MS = 300_000
_SWEEP_EVERY_S = 900.0
_SHORTEST_STEP_MS = 60_000
_LARGEST_JOB_BYTES = MAX_MESSAGE_BYTES - 10_000
_SUSPENSION_MARGIN_MS = 5000


class _Period(NamedTuple):
    since: int
    until: int


class RunPublisher:
    """Reads accounting from the checkpoint on. The checkpoint moves only after `send` has returned."""

    def __init__(
        self, settings: Settings, scheduler: str, backend: Backend, send: Send, since: int | None = None
    ) -> None:
        self.published = 0
        self._cluster = settings.cluster
        self._scheduler = scheduler
        self._backend = backend
        self._send = send
        self._overlap = int(settings.poll.overlap * 1000)
        self._checkpoint = Checkpoint(settings, scheduler)
        self._saved = self._checkpoint.load()
        self.through = min(moment for moment in (self._saved, since, now_ms()) if moment is not None)
        # A backfill starts where it was asked to, unless the checkpoint's own overlap reaches further back.
        self._floor = 0 if since is None else min(since, since if self._saved is None else self._saved - self._overlap)
        self._sweep_due = 0.0
        self._digests: dict[str, tuple[int, int]] = {}
        self._suspended: dict[str, _Period] = {}
        """The jobs that are suspended, each with the period in which accounting would date its end."""
        self._to_read_again: deque[tuple[_Period, float]] = deque()

    def follow(self, snapshot: Snapshot) -> None:
        """Note which suspended jobs may have ended in the past. Another thread may call this."""
        before, suspended = self._suspended, {}
        for job in snapshot.jobs:
            if (end := earliest_possible_end(job)) is not None:
                suspended[run_key(job)] = before.get(run_key(job)) or _Period(end - _SUSPENSION_MARGIN_MS, now_ms())
        running = {run_key(job) for job in snapshot.jobs if job.state == "running"} if before else set()
        for key in before.keys() - suspended.keys() - running:
            self._to_read_again.append((before[key], time.monotonic() + _SHORT_OVERLAP_MS / 1000))
        self._suspended = suspended

    def catch_up(self, hold: Callable[[], bool] = bool, progress: BackfillProgress | None = None) -> Losses:
        """Publish what is new or changed up to now, and return what could not be read.

        The checkpoint stays where it is while `hold()` is true, and while most records since it are unreadable.
        """
        with counting() as losses:
            self._read_in_steps(hold, progress, losses)
            self._read_suspended_again(hold)
        losses.require_most("accounting")
        return losses

    def _read_in_steps(self, hold: Callable[[], bool], progress: BackfillProgress | None, losses: Losses) -> None:
        if self._saved is None:
            self._save()  # so that a failure that lasts for days still loses nothing
        sweep = time.monotonic() >= self._sweep_due
        overlap = self._overlap if sweep else min(self._overlap, _SHORT_OVERLAP_MS)
        until = now_ms()
        first = start = max(min(self.through, until) - overlap, self._floor, 0)
        step = int((self._backend.accounting_step_s or 0) * 1000) or until - start
        held = hold()
        while start < until:
            end = min(start + step, until)
            try:
                runs = list(self._backend.finished_runs(start, end))
            except TimedOut:
                if end - start <= _SHORTEST_STEP_MS or not self._backend.accounting_step_s:
                    raise
                step = (end - start) // 2
                continue
            self._publish(runs)
            held = held or hold()  # a later step must not carry the checkpoint past this one
            if not (held or losses.mostly_unreadable) and (end > self.through or end == until):
                self.through = end
                self._forget_before(end - self._overlap)
                self._save()
            if progress:
                progress((end - first) / (until - first), self.published)
            start = end
        if sweep:
            self._sweep_due = time.monotonic() + _SWEEP_EVERY_S

    def _read_suspended_again(self, hold: Callable[[], bool]) -> None:
        """Each period is read for a few minutes, since accounting may not have the job's end at once."""
        if due := list(self._to_read_again):
            since, until = min(period.since for period, _ in due), max(period.until for period, _ in due)
            if since < self.through - min(self._overlap, _SHORT_OVERLAP_MS):
                self._publish(list(self._backend.finished_runs(since, until)))
            for _, last_time in due:
                if hold() or time.monotonic() < last_time:
                    break
                self._to_read_again.popleft()

    def _save(self) -> None:
        # A suspended job may be cancelled while the poller is away, so the next start reads from its suspension.
        periods = [*self._suspended.values(), *(period for period, _ in list(self._to_read_again))]
        self._checkpoint.save(min([self.through, *(period.since for period in periods)]))
        self._saved = self.through

    def _publish(self, runs: list[Job]) -> None:
        changed: dict[str, Job] = {}
        digests = {}
        for key, job in {run_key(job): job for job in within_bounds(runs)}.items():
            encoded = encode(job)
            digest = (job.end or now_ms(), hash(encoded))
            if self._digests.get(key) != digest:
                digests[key] = digest
                # A job on tens of thousands of nodes keeps its totals and `node_list`.
                changed[key] = job if len(encoded) <= _LARGEST_JOB_BYTES else replace(job, allocations=[])
        if changed:
            ts = now_ms()
            self._send(
                (key, encode(FinishedRun(v=1, cluster=self._cluster, scheduler=self._scheduler, ts=ts, job=job)))
                for key, job in changed.items()
            )
        self._digests.update(digests)
        self.published += len(changed)

    def _forget_before(self, oldest: int) -> None:
        self._digests = {key: digest for key, digest in self._digests.items() if digest[0] >= oldest - 1000}
