"""Lets the state topic's rounds fall in step with the scrapes, so that the cluster is summed once for both."""

import math
import threading
import time
from collections.abc import Callable

from nodetide_consumers.live.view import ClusterView

_LOOK_EVERY_S = 0.1
_JITTER = 1.1


class Scrapes:
    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._last, self._gap = -math.inf, math.inf
        self._wanted_from = math.inf
        self._offered: ClusterView | None = None

    def note(self, view: ClusterView) -> None:
        now = self._monotonic()
        self._last, self._gap = now, now - self._last
        if now >= self._wanted_from:
            self._offered = view

    def view_near(self, due: float, interval: float, stop: threading.Event) -> ClusterView | None:
        """Wait for the scrape that is nearest to `due`, and return its view. With none so near, wait until `due`."""
        while self._offered is None:
            now = self._monotonic()
            is_regular = max(self._gap, now - self._last) <= _JITTER * interval
            leeway = _JITTER * self._gap / 2 if is_regular else 0.0
            self._wanted_from = due - leeway
            if now >= due + leeway or stop.wait(min(_LOOK_EVERY_S, due + leeway - now)):
                break
        self._wanted_from = math.inf
        view, self._offered = self._offered, None
        return view
