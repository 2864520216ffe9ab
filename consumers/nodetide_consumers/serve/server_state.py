"""What the server knows, kept up to date by one thread and read by the others."""

import logging
import math
import os
import socket
import threading
import time
from contextlib import nullcontext

from msgspec.structs import replace

from nodetide_consumers.live.findings import RecentFindings
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.live.view import ClusterView, ViewSums
from nodetide_consumers.serve.scrapes import Scrapes
from nodetide_consumers.streams.feed import Feed
from nodetide_consumers.streams.silences import Silences
from nodetide_schemas.findings import Finding
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.suspects import Suspects

log = logging.getLogger(__name__)

_TIDY_EVERY_S = 30.0
_STUCK_AFTER_S = 300.0
_FAR_FUTURE_MS = 600_000
_ROUND_OF_INTERVALS = 1.5
_AGENTS_RECONNECT_MS = 45_000
# Summing a larger cluster costs more, so requests share its view for longer: one second for this many nodes.
_NODES_A_SECOND = 4000
_LONGEST_SHARED_S = 20.0
# One node needs no sums, only a copy of the list of readings.
_LONGEST_SHARED_FOR_ONE_NODE_S = 0.25
# Below this many nodes, summing is so quick that earlier sums are not worth keeping.
_NODES_WORTH_KEEPING = 2000


class ServerState:
    def __init__(self, settings: Settings, feed: Feed) -> None:
        self.settings = settings
        self.feed = feed
        self.state = ClusterState(settings.serve.max_nodes)
        self.silences = Silences(settings, "serve", feed.now)
        self.findings = RecentFindings(self._mark_silenced)
        self.replica = f"{socket.gethostname()}:{os.getpid()}"
        self.ready = False
        """All that Kafka held at the start has been folded."""
        self.state_errors = 0
        self.earlier_sums: ViewSums | None = None
        self.suspects: Suspects | None = None
        """The last ranking that was asked for."""
        self.requests_under_way = 0
        self.scrapes = Scrapes()
        self._views: dict[bool, tuple[float, ClusterView]] = {}
        self._summing = threading.Lock()
        self._last_step = self._last_tidied = time.monotonic()
        self._refusals_logged = self._last_cut_off = 0

    @property
    def is_turning(self) -> bool:
        return time.monotonic() - self._last_step < _STUCK_AFTER_S

    def awaits_samples(self, now: int) -> bool:
        """Tell whether some agents may not have had their turn since the stream began, or came back."""
        state = self.state
        first_round = now < state.first_heard + _ROUND_OF_INTERVALS * 1000 * state.shortest_interval < math.inf
        return first_round or now < self._last_cut_off + _AGENTS_RECONNECT_MS

    def step(self) -> None:
        """Fold the next messages, waiting a moment if there are none."""
        add_sample = self.state.add_sample
        for message, appended, encoded in self.feed.stream():
            if isinstance(message, Sample):
                add_sample(message, appended, encoded)
            elif isinstance(message, Finding):
                self.findings.add(message)
            elif message is not None:
                self.state.add_part(message, appended)
        self._last_step = time.monotonic()
        self._drop_expired_views()
        if self.ready and not self.feed.connected:
            self._last_cut_off = self.feed.now()
        if self.feed.caught_up and not self.ready:
            self._tidy()
            self._views = {}
            self.ready = True
            log.info("caught up with cluster %s", self.settings.cluster)
        elif self._last_step - self._last_tidied > _TIDY_EVERY_S:
            self._tidy()

    def view(self, *, for_one_node: bool = False, asked_at: float | None = None) -> ClusterView:
        """Return a recent view, whose sums all requests share. One node needs no sums, so its view is fresher.

        A request that had to queue takes a view that was recent at `asked_at`, and a view's time begins once it is
        summed. Otherwise a busy server would sum the cluster again for each request, and fall further behind.
        """
        asked_at = asked_at or time.monotonic()
        with nullcontext() if for_one_node else self._summing:
            views = self._views  # which is replaced on catching up, so that no view from before then is kept
            expires, view = views.get(for_one_node, (0.0, None))
            if view is None or asked_at >= expires:
                view = self.state.view(self.feed.now())
                if for_one_node:
                    lifetime = min(len(view.readings) / _NODES_A_SECOND / 10, _LONGEST_SHARED_FOR_ONE_NODE_S)
                else:
                    lifetime = min(len(view.node_states) / _NODES_A_SECOND, _LONGEST_SHARED_S)
                views[for_one_node] = time.monotonic() + lifetime, view
            return view

    def scraped_view(self) -> ClusterView:
        view = self.view()
        self.scrapes.note(view)
        return view

    def keep_sums(self, view: ClusterView) -> None:
        """Keep a view's sums for clients that would rather have an older answer at once."""
        if len(view.node_states) >= _NODES_WORTH_KEEPING:
            self.earlier_sums = view.sums()

    def _mark_silenced(self, findings: list[Finding]) -> list[Finding]:
        """Show a silence at once, without waiting for `detect` to publish the same."""
        if not self.silences.is_loaded:
            return findings
        active = self.silences.active()
        for place, finding in enumerate(findings):
            silenced = active.covering(finding)
            # Only `detect` knows the nodes that a long list leaves out.
            is_cut_short = (finding.node_count or 0) > len(finding.nodes)
            if is_cut_short and finding.silenced and finding.silenced.id in active.by_id:
                silenced = silenced or finding.silenced
            if silenced != finding.silenced:
                findings[place] = replace(finding, silenced=silenced)
        return findings

    def _drop_expired_views(self) -> None:
        """Free expired views early.

        As samples are replaced, an old view becomes a second copy of the cluster, and freeing that pauses every thread.
        """
        if not self.requests_under_way:  # a queued request may still use an expired view
            for kind, (expires, _) in self._views.copy().items():
                if expires <= self._last_step:
                    self._views.pop(kind, None)

    def _tidy(self) -> None:
        self._last_tidied = time.monotonic()
        now = self.feed.now()
        self.state.forget(now)
        self.state.forget_future(now + _FAR_FUTURE_MS)
        self.findings.forget(now)
        if self.state.samples_refused > self._refusals_logged:
            self._refusals_logged = self.state.samples_refused
            limit = self.settings.serve.max_nodes
            log.warning("left out %d samples of nodes past serve.max_nodes (%d)", self._refusals_logged, limit)
