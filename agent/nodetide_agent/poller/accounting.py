"""Publishing every finished run, across downtime and late rows."""

import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from nodetide_agent.poller.checkpoint import Checkpoint
from nodetide_agent.poller.schedulers.backend import Backend
from nodetide_agent.poller.schedulers.bounds import within_bounds
from nodetide_agent.poller.schedulers.errors import TimedOut
from nodetide_agent.poller.schedulers.losses import Losses, counting
from nodetide_schemas.codec import encode
from nodetide_schemas.limits import MAX_MESSAGE_BYTES
from nodetide_schemas.record import now_ms
from nodetide_schemas.scheduler import FinishedRun, Job, run_key
from nodetide_schemas.settings import Settings

Send = Callable[[Iterable[tuple[str, bytes]]], None]
BackfillProgress = Callable[[float, int], None]
"""Told the share of a backfill that is done, and the runs published so far."""

# Nearly all late rows are seconds late, so the whole overlap is read only now and then.
_SHORT_OVERLAP_MS = 300_000
_SWEEP_EVERY_S = 900.0
_SHORTEST_STEP_MS = 60_000
_LARGEST_JOB_BYTES = MAX_MESSAGE_BYTES - 10_000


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

    def catch_up(self, hold: Callable[[], bool] = bool, progress: BackfillProgress | None = None) -> Losses:
        """Publish what is new or changed up to now, and return what could not be read.

        The checkpoint stays where it is while `hold()` is true, and while most records since it are unreadable.
        """
        with counting() as losses:
            self._read_in_steps(hold, progress, losses)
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

    def _save(self) -> None:
        self._checkpoint.save(self.through)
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
