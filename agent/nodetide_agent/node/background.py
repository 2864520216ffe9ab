"""Calls that may hang, made without the sample hanging with them."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from nodetide_agent.node.source_health import SourceError

T = TypeVar("T")

_HUNG_AFTER_S = 5
_GUARDED_READ_PATIENCE_S = 1.0


class NoAnswer(SourceError):
    """A call has not returned."""


class BackgroundReader(Generic[T]):
    """One thread for one source. A call that hangs is set aside until it returns, and never repeated meanwhile."""

    def __init__(self, name: str, read: Callable[[], T]) -> None:
        self._read = read
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        self._late: T | Exception | None = None
        self._asked_at: float | None = None
        threading.Thread(target=self._work, name=f"read-{name}", daemon=True).start()

    def ask(self) -> None:
        self._late = None if self._answers.empty() else self._answers.get()
        if self._asked_at is None or self._late is not None:
            self._asked_at = time.monotonic()
            self._requests.put(True)

    def answer(self, patience_s: float) -> T | None:
        """Wait until `patience_s` after the question.

        Failing that, return the answer that came too late for the previous sample, so that a slow source has no gaps.
        """
        if self._asked_at is None:
            return None
        waited = time.monotonic() - self._asked_at
        answer = self._late
        try:
            answer = self._answers.get(timeout=max(patience_s - waited, 0))
            self._asked_at = None
        except queue.Empty:
            if answer is None and waited > _HUNG_AFTER_S:
                raise NoAnswer(f"no answer for {waited:.0f} s") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._requests.put(False)

    def _work(self) -> None:
        while self._requests.get():
            try:
                self._answers.put(self._read())
            except Exception as error:
                self._answers.put(error)


class GuardedReads:
    """Reads that are needed now and then, each in a thread of its own. A path that hangs is left alone meanwhile."""

    def __init__(self) -> None:
        self._unanswered: set[str] = set()

    def run(self, read: Callable[[str], T], path: str) -> T:
        """Return `read(path)`, which must not raise, or raise NoAnswer."""
        answers: list[T] = []

        def work() -> None:
            try:
                answers.append(read(path))
            finally:
                self._unanswered.discard(path)

        if path not in self._unanswered:
            self._unanswered.add(path)
            thread = threading.Thread(target=work, name="guarded-read", daemon=True)
            # However many hang at once, these waits add up to less than twice the first.
            patience_s = _GUARDED_READ_PATIENCE_S / len(self._unanswered) ** 2
            thread.start()
            thread.join(patience_s)
        if not answers:
            raise NoAnswer(f"no answer from {path}")
        return answers[0]
