"""One API request, and what its user may see. Routes must read jobs and findings through this, for privacy."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from nodetide_consumers.live.view import ClusterView, UserView, ViewSums
from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.serve.access import Caller
from nodetide_consumers.serve.listing import QueryString
from nodetide_consumers.serve.server_state import ServerState
from nodetide_consumers.serve.stores import Stores
from nodetide_consumers.store.arrays import StoredArray
from nodetide_schemas.findings import Finding
from nodetide_schemas.history import Run
from nodetide_schemas.past import ListedRun
from nodetide_schemas.scheduler import Job
from nodetide_schemas.silences import Silenced

RecordT = TypeVar("RecordT", Job, ListedRun)

# These rules are about hardware, so every user may see their findings. Other findings are shown only to the user whom
# they name, which makes a new rule private by default.
_PUBLIC_RULES = frozenset(
    {"node_silent", "node_memory_exhausted", "node_clock_wrong", "node_name_clash", "node_novelty"}
    | {"node_gpu_missing", "node_gpu_throttled", "node_gpu_errors", "node_gpu_degraded"}
)


class RequestContext:
    def __init__(
        self,
        live: ServerState,
        stores: Stores,
        caller: Caller,
        name: str,
        query: QueryString,
        body: bytes,
        max_stale: int,
    ) -> None:
        self.live = live
        self.stores = stores
        self._caller = caller
        self.viewer = caller.name if caller.role == "user" else None
        """The user to whose jobs the answer is limited, or None."""
        self.scope = None if self.viewer is None else Viewer.named(self.viewer, live.settings.serve.account_leaders)
        """That user, with the accounts that they lead."""
        self.name = name
        """The NAME or ID in the path."""
        self.query = query
        self.body = body
        self._max_stale_ms = max_stale * 1000
        self._asked_at = time.monotonic()

    @cached_property
    def view(self) -> ClusterView:
        return self.limited(self.live.view(asked_at=self._asked_at))

    @property
    def sums(self) -> ClusterView | ViewSums:
        """The view, or its earlier sums if the client accepts stale ones.

        Earlier sums cover all users' jobs, so they go only to clients that may see everything.
        """
        earlier = self.live.earlier_sums
        if earlier and self.viewer is None and 0 <= self.live.feed.now() - earlier.now < self._max_stale_ms:
            return earlier
        return self.view

    def limited(self, view: ClusterView) -> ClusterView:
        return view if self.scope is None else UserView(view, self.scope)

    def may_see(self, run: Run) -> bool:
        return self.scope is None or self.scope.sees(run.user, run.job.account if run.job else None)

    def runs(self, job: str) -> list[Run]:
        return [run for run in self.stores.get().job_runs(job) if self.may_see(run)]

    def discreet(self, record: RecordT) -> RecordT:
        """Return a job's record without its folders and address, unless its owner or an administrator asks."""
        if self._caller.is_known and self.viewer in (None, record.user):
            return record
        return replace(record, work_dir=None, output_file=None, mail_user=None)

    def discreet_run(self, run: Run) -> Run:
        return replace(run, job=self.discreet(run.job)) if run.job else run

    @contextmanager
    def stored_array(self, array_id: str) -> Iterator[StoredArray]:
        store = self.stores.get()
        with store.reading() as db:
            yield StoredArray(db, store.cluster, array_id, self.scope)

    def visible(self, findings: Iterable[Finding]) -> list[Finding]:
        if self.viewer is None:
            return list(findings)
        return [
            self._with_own_jobs(self._with_own_reason(finding))
            for finding in findings
            if finding.user == self.viewer or (finding.rule in _PUBLIC_RULES and not (finding.user or finding.job))
        ]

    def _with_own_reason(self, finding: Finding) -> Finding:
        """The reason for a node's silence may name another user's job."""
        silenced = finding.silenced
        if silenced is None or silenced.user == self.viewer:
            return finding
        return replace(finding, silenced=Silenced(id=silenced.id, end=silenced.end))

    def _with_own_jobs(self, finding: Finding) -> Finding:
        if finding.job is not None:
            return finding  # its `jobs` are the tasks of the user's own array
        return replace(finding, jobs=[job for job in finding.jobs if self.view.find_job(job)])
