"""Reads a source that may hang, without the sample hanging with it."""

import queue
import threading
import time

from nodetide_agent.node.collector import Collector, Fields
from nodetide_agent.node.health import SourceError


class BackgroundReader:
    """One thread for one collector. A call that hangs is set aside until it returns, and never repeated meanwhile."""

    def __init__(self, name: str, collector: Collector) -> None:
        self.collector = collector
        self._requests: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Fields | Exception] = queue.SimpleQueue()
        self._asked_at: float | None = None
        threading.Thread(target=self._work, name=f"read-{name}", daemon=True).start()

    def ask(self, now: float) -> None:
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            self._requests.put(now)

    def answer(self, patience_s: float, stale_after_s: float) -> Fields | None:
        """Wait until `patience_s` after the question. Return None if the answer is late but may yet be of use."""
        if self._asked_at is None:
            return None
        waited = time.monotonic() - self._asked_at
        try:
            answer = self._answers.get(timeout=max(patience_s - waited, 0))
        except queue.Empty:
            if waited > stale_after_s:
                raise SourceError(f"no answer for {waited:.0f} s") from None
            return None
        self._asked_at = None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._requests.put(None)

    def _work(self) -> None:
        while (now := self._requests.get()) is not None:
            try:
                self._answers.put(self.collector.read(now))
            except Exception as error:
                self._answers.put(error)
