"""An array of over MOST_TASKS tasks, of which only some are ever loaded."""

import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Generator, Iterable
from contextlib import ExitStack, closing

from nodetide_consumers.advice.outcome import FAILED_STATES
from nodetide_consumers.advice.review import ArrayTotals
from nodetide_consumers.model.joined import LiveJob
from nodetide_consumers.serve.tasks import is_superseded, merge_tasks, start_order
from nodetide_consumers.store.arrays import ArraySummary, StoredArray
from nodetide_schemas.history import Run
from nodetide_schemas.scheduler import Job
from nodetide_schemas.state import JobState

_FIRST_TASKS = 50
_TASKS_AT_ONCE = 500


class LargeArray:
    def __init__(self, live_jobs: Iterable[LiveJob], stored: StoredArray | None, now: int) -> None:
        self._stored = stored
        self._now = now
        listed = {each.id: each for each in live_jobs}
        also_stored = stored.among(listed.keys()) if stored else {}
        self._live = {
            job_id: each
            for job_id, each in listed.items()
            if (task := also_stored.get(job_id)) is None or not is_superseded(each, task.start, task.end)
        }
        self._outdated = [task for task in also_stored.values() if task.id in self._live]
        self._records = [each.scheduled or Job(id=each.id, state="running") for each in self._live.values()]
        self._records.sort(key=lambda job: start_order(job.start, job.id))

    def summarise(self, with_findings: Collection[str]) -> tuple[ArrayTotals, list[LiveJob], list[Run]]:
        """Return the totals of all tasks, and the live jobs and stored runs of those that tell most about the array."""
        stored = ArraySummary(0, Counter(), None, set())
        if self._stored:
            stored = self._stored.summary(self._now, _FIRST_TASKS, FAILED_STATES)
        states = stored.states
        for task in self._outdated:
            states[task.state] -= task.tasks
        for job in self._records:
            states[job.state] += job.count
        records = stored.records - len(self._outdated) + len(self._live)
        totals = ArrayTotals(records, dict((+states).most_common()), stored.mean_cpus)
        return totals, *self._load(stored.telling | self._telling_live(with_findings))

    def _telling_live(self, with_findings: Collection[str]) -> set[str]:
        records = self._records
        failed = [job for job in records if job.state in FAILED_STATES]
        found = [job for job in records if job.id in with_findings]
        one_in_each_state = {job.state: job for job in reversed(records)}.values()
        ids = {job.id for jobs in (records, failed, found) for job in jobs[:_FIRST_TASKS]}
        ids |= {job.id for job in one_in_each_state}
        if measured := [part.measured for each in self._live.values() for part in each.parts]:
            for measure in ("mem", "mem_kernel_peak", "cpus_used", "oom_kills"):
                values = [getattr(each, measure) or 0 for each in measured]
                ids.add(measured[values.index(max(values))].id)
        return ids

    def _load(self, ids: Collection[str]) -> tuple[list[LiveJob], list[Run]]:
        return [self._live[each] for each in ids if each in self._live], self._stored.runs_of(
            ids
        ) if self._stored else []

    def count(self, states: Collection[str]) -> int:
        """Count the records in any of these states, or with none given, all."""
        live, outdated = (
            sum(not states or each.state in states for each in records) for records in (self._records, self._outdated)
        )
        return live - outdated + (self._stored.count(states) if self._stored else 0)

    def tasks(self, states: Collection[str], offset: int, limit: int) -> Generator[JobState, None, None]:
        """Yield a page of those records, in the order in which they started."""
        live = (start_order(job.start, job.id) for job in self._records if not states or job.state in states)
        with ExitStack() as open_queries:
            keys: Iterable[tuple[int, str]] = ()
            if self._stored:
                most = offset + limit + len(self._outdated)
                keys = open_queries.enter_context(closing(self._stored.in_order(states, most)))
            stored = (start_order(*key) for key in keys if key[1] not in self._live)
            page = itertools.islice(heapq.merge(live, stored), offset, offset + limit)
            while ids := [job_id for *_, job_id in itertools.islice(page, _TASKS_AT_ONCE)]:
                yield from merge_tasks(*self._load(ids), self._now).states
