"""Asking only now and then for what administrators seldom change."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_KEPT_S = 600


class Cached(Generic[T]):
    """Calls `read` again when its answer is ten minutes old, or when what it is about has changed."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._known: tuple[float, object, T] | None = None

    def __call__(self, about: object = None) -> T:
        with self._lock:
            if self._known is None or self._known[1] != about or time.monotonic() - self._known[0] > _KEPT_S:
                self._known = (time.monotonic(), about, self._read())
            return self._known[2]
