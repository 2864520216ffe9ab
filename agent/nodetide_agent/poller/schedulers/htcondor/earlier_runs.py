"""The runs before a job's last, worked out from its ads, for sites that keep no epoch history.

An ad describes the job's latest run, and has totals over all its runs. The totals less the latest run are therefore
those of all earlier runs, and their difference between two runs is what the first of the two used.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nodetide_agent.poller.schedulers.common.records import Fields
from nodetide_agent.poller.schedulers.common.values import amount, count, epoch, seconds_between
from nodetide_agent.poller.schedulers.htcondor.holds import hold_in
from nodetide_agent.poller.schedulers.htcondor.jobs import (
    HELD,
    IDLE,
    comes_from_hold,
    cpu_time,
    has_shadow,
    run_ending_at,
    stopped_run,
)
from nodetide_agent.poller.schedulers.losses import uncounted
from nodetide_schemas.scheduler import Job, run_key

# A job's last run is needed once more after it has left the queue, when its ad is found in the history.
_KEPT_S = 900


class _Totals(NamedTuple):
    """Of all the runs before one."""

    wall_s: float | None
    cpu_s: float | None
    holds: int


_NO_RUNS = _Totals(0, 0, 0)


class _Seen(NamedTuple):
    run: Job
    before: _Totals
    at: float


class EarlierRuns:
    """Learns from the queue at each poll, and from the history. The two are read by different threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[str, _Seen] = {}
        self._ended: dict[str, Job] = {}

    def note_queue(self, ads: Iterable[Fields], jobs: Iterable[Job]) -> None:
        """Take a poll's ads, and the jobs that were read from them."""
        now, by_id = time.monotonic(), {job.id: job for job in jobs}
        with self._lock:
            self._seen = {job_id: seen for job_id, seen in self._seen.items() if now - seen.at < _KEPT_S}
            for ad in ads:
                if "jobcurrentstartdate" in ad and (job := by_id.get(_id_of(ad))):
                    self._note(ad, job, now)

    def note_history(self, ads: Iterable[Fields]) -> None:
        with self._lock:
            for ad in ads:
                self._note_run_before(ad)

    def ended_since(self, since: int) -> list[Job]:
        """Return the runs that ended then or later, and forget the others."""
        with self._lock:
            self._ended = {key: run for key, run in self._ended.items() if (run.end or 0) >= since}
            return list(self._ended.values())

    def _note(self, ad: Fields, job: Job, now: float) -> None:
        self._note_run_before(ad)
        run: Job | None = job
        if ad["jobstatus"] in (IDLE, HELD):
            run = _quietly(stopped_run, ad)
            if run is not None:
                self._ended[run_key(run)] = run
        if run is not None:
            self._seen[job.id] = _Seen(run, _totals_before(ad), now)

    def _note_run_before(self, ad: Fields) -> None:
        if (start := epoch(ad.get("joblaststartdate"))) is None:
            return
        seen = self._seen.get(_id_of(ad))
        if seen is not None and seen.run.start == start:
            run, before = seen.run, seen.before
        elif start == epoch(ad.get("jobstartdate")) and (first := _quietly(_first_run, ad)):
            run, before = first, _NO_RUNS
        else:
            return
        if run.end is None and run_key(run) not in self._ended and (ended := _ended(run, before, ad)):
            self._ended[run_key(run)] = ended


def _id_of(ad: Fields) -> str:
    return f"{ad.get('clusterid')}.{ad.get('procid')}"


def _quietly(read: Callable[[Fields], Job | None], ad: Fields) -> Job | None:
    """Read an ad for a second time. What is wrong with it was counted the first time."""
    try:
        return uncounted(lambda: read(ad))
    except ValueError:
        return None


def _totals_before(ad: Fields) -> _Totals:
    # Wall time is added to the total when a run ends, and CPU time while it runs.
    latest_wall = 0 if has_shadow(ad) else amount(ad.get("lastremotewallclocktime"))
    latest_holds = ad.get("jobstatus") == HELD or comes_from_hold(ad)
    return _Totals(
        _less(amount(ad.get("remotewallclocktime")), latest_wall),
        _less(cpu_time(ad, "cumulativeremote"), uncounted(lambda: cpu_time(ad, "remote"))),
        (count(ad.get("numholds")) or 0) - latest_holds,
    )


def _less(whole: float | None, part: float | None) -> float | None:
    return None if whole is None or part is None else max(0, whole - part)


def _first_run(ad: Fields) -> Job:
    """Describe a first run that no poll saw, from the ad of the second. Its slot is taken to be as large."""
    second = run_ending_at(ad, None)
    start = epoch(ad["joblaststartdate"])
    host = ad.get("lastremotehost", "").rpartition("@")[2] if has_shadow(ad) and second.nodes == 1 else ""
    return replace(
        second,
        start=start,
        time_waited=seconds_between(second.submit, start),
        restarts=0,
        mem=None,  # which often grows from run to run
        allocations=[replace(part, node=host, mem=None, gpu_ids=None) for part in second.allocations if host],
        node_list=host or None,
        mem_peak=None,
        exit_code=None,
        signal=None,
    )


def _ended(run: Job, before: _Totals, next_ad: Fields) -> Job | None:
    after = _totals_before(next_ad)
    wall = _less(after.wall_s, before.wall_s)
    if wall is None or run.start is None:
        return None
    # LastHoldReasonCode stays in the ad for good, so the count of holds tells whether it belongs to this run.
    is_its_hold = after.holds > before.holds and not comes_from_hold(next_ad)
    hold = hold_in(next_ad, "lastholdreason") if is_its_hold else None
    return replace(
        run,
        state=(hold and hold.run_state) or "requeued",
        reason=hold.reason if hold else None,
        end=run.start + round(wall * 1000),
        time_used=wall,
        cpu_s=_less(after.cpu_s, before.cpu_s),
    )
