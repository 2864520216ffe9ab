"""NVIDIA GPUs, through one helper process.

NVML can hang or crash with its driver, and holds the devices open for as long as it is loaded. A process can be ended.
"""

import os
import select
import sys
import threading
import time
from typing import TYPE_CHECKING

import msgspec

from nodetide_agent.node.collectors.protocol import Clock, SampleFields
from nodetide_agent.node.gpus.readings import GpuReading
from nodetide_agent.node.source_health import SourceError

if TYPE_CHECKING:
    import subprocess

ANSWER_WITHIN_S = 30.0
_RETRY_AFTER_S = 60


class HelperReply(msgspec.Struct):
    readings: list[GpuReading] = []
    error: str | None = None
    """Why some or all GPUs are missing."""


def has_driver(root: str) -> bool:
    return os.path.exists(f"{root}/proc/driver/nvidia/version")


class NvidiaGpus:
    def __init__(self, release_s: float) -> None:
        self._release_s = release_s
        self._helper: subprocess.Popen[bytes] | None = None
        self._paused_until = float("-inf")
        self._pause_reason = ""
        self._starting = threading.RLock()

    def read(self, clock: Clock) -> SampleFields:
        with self._starting:
            if time.monotonic() < self._paused_until:
                self._reap()
                raise SourceError(self._pause_reason)
            helper = self._running_helper()
        try:
            answer = _ask(helper)
            if answer.error and not answer.readings:
                raise SourceError(answer.error)
        except SourceError as error:
            if time.monotonic() >= self._paused_until:
                self._pause(_RETRY_AFTER_S, str(error))
            raise SourceError(self._pause_reason) from None
        return {"nvidia": answer.readings, "nvidia_fault": answer.error}

    def release(self) -> None:
        """Let go of the devices for a while. Any thread may call this."""
        self._pause(self._release_s, "released on request")

    def close(self) -> None:
        self._pause(float("inf"), "closed")
        self._reap()

    def _pause(self, seconds: float, reason: str) -> None:
        with self._starting:
            self._paused_until, self._pause_reason = time.monotonic() + seconds, reason
            if self._helper:
                self._helper.kill()

    def _reap(self) -> None:
        import subprocess

        if helper := self._helper:
            try:
                helper.communicate(timeout=1)
            except (subprocess.TimeoutExpired, ValueError):
                return
            self._helper = None

    def _running_helper(self) -> "subprocess.Popen[bytes]":
        import subprocess  # a node without GPUs need not hold it

        if self._helper and self._pause_reason:
            self._reap()
            if self._helper:  # another would only join it
                raise SourceError("the helper is stuck in the driver, and cannot be ended")
        self._pause_reason = ""
        if self._helper is None:
            command = [sys.executable, "-P", "-m", "nodetide_agent.node.gpus.nvml_helper"]
            # Its own session keeps Ctrl-C from it. It ends when its input does.
            self._helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
            )
        return self._helper


def _ask(helper: "subprocess.Popen[bytes]") -> HelperReply:
    assert helper.stdin and helper.stdout
    deadline = time.monotonic() + ANSWER_WITHIN_S
    line = b""
    try:
        helper.stdin.write(b"\n")
        waiter = select.poll()
        waiter.register(helper.stdout, select.POLLIN)
        while not line.endswith(b"\n"):
            if not waiter.poll(max(deadline - time.monotonic(), 0) * 1000):
                raise SourceError(f"NVML did not answer in {ANSWER_WITHIN_S:.0f} s")
            if not (chunk := helper.stdout.read(1 << 16)):
                raise BrokenPipeError
            line += chunk
        return msgspec.json.decode(line, type=HelperReply)
    except msgspec.DecodeError as error:
        raise SourceError(f"NVML gave an impossible value: {error}") from None
    except (OSError, ValueError):
        raise SourceError("the NVML helper ended unexpectedly") from None
