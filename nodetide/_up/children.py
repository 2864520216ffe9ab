"""Runs each role in a process of its own, so that none waits for another's Python code."""

import contextlib
import fcntl
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from nodetide._options import start_logging, stop_on_signals
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

log = logging.getLogger(__name__)

Role = Callable[[Settings, threading.Event], None]

_STOP_WITHIN_S = 15.0


class Children:
    """Each role holds a shared lock in the data folder. So a new `up` can wait for the roles of one that was killed."""

    def __init__(self, data: str, stop: threading.Event) -> None:
        self._lock_path = os.path.join(data, "roles.lock")
        self._processes: dict[str, BaseProcess] = {}
        self._wait_for_earlier_roles(stop)

    def _wait_for_earlier_roles(self, stop: threading.Event) -> None:
        deadline = time.monotonic() + 2 * _STOP_WITHIN_S
        with open(os.open(self._lock_path, os.O_CREAT | os.O_RDWR, 0o600), "rb") as lock:
            while time.monotonic() < deadline and not stop.is_set():
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.1)
        raise NodetideError(f"the roles of an earlier `nodetide up` are still running, and hold {self._lock_path}")

    def start(self, name: str, role: Role, settings: Settings) -> None:
        # A forked child would inherit librdkafka's state without its threads.
        arguments = name, role, settings, self._lock_path
        process = multiprocessing.get_context("spawn").Process(target=_run_child, args=arguments)
        # Ctrl-C reaches the whole process group, but the roles must stop in order. Children inherit this mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        self._processes[name] = process

    def is_running(self, name: str) -> bool:
        return name in self._processes and self._processes[name].is_alive()

    def raise_if_failed(self) -> None:
        for name, process in self._processes.items():
            if process.exitcode not in (None, 0):
                raise NodetideError(f"{name} stopped with status {process.exitcode}, so the other roles were stopped")

    def stop(self, *names: str) -> None:
        processes = {name: self._processes.pop(name) for name in names if name in self._processes}
        for process in processes.values():
            process.terminate()
        for name, process in processes.items():
            process.join(_STOP_WITHIN_S)
            if process.is_alive():
                log.warning("%s did not stop within %d s, and was killed", name, _STOP_WITHIN_S)
                process.kill()
                process.join()


def _run_child(name: str, role: Role, settings: Settings, lock_path: str) -> None:
    fcntl.flock(os.open(lock_path, os.O_RDONLY), fcntl.LOCK_SH)
    start_logging(settings)
    stop = stop_on_signals()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, args=(stop,), daemon=True).start()
    try:
        role(settings, stop)
    except NodetideError as error:
        log.error("%s: %s", name, error)
        sys.exit(1)


def _follow_parent(stop: threading.Event) -> None:
    """Stop when `up` is killed, so that no role is left holding its port or spool."""
    if parent := multiprocessing.parent_process():
        parent.join()
        stop.set()
        threading.Event().wait(_STOP_WITHIN_S)
        os._exit(1)
