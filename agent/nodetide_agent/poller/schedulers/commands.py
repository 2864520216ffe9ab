"""Running a scheduler's commands, with a deadline."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from nodetide_agent.poller.schedulers.errors import SchedulerError, TimedOut

_CHUNK_BYTES = 1 << 20
_STDERR_BYTES = 64 << 10
_STOP_CHECK_S = 0.5


class CommandFailed(SchedulerError):
    """A command ended with a status that means failure."""

    def __init__(self, program: str, status: int, stderr: str) -> None:
        said = " ".join(stderr.split())[:500] or "it gave no reason"
        super().__init__(f"{program} ended with status {status}: {said}")
        self.status = status
        self.stderr = stderr


class Commands:
    """Runs commands without a shell, in the C locale. One that outlasts `timeout` or `stop` is killed."""

    def __init__(self, timeout: float, stop: threading.Event | None = None) -> None:
        self.timeout = timeout
        self.stop = stop or threading.Event()

    def run(self, argv: Sequence[str], env: Mapping[str, str | None] | None = None, ok: Collection[int] = (0,)) -> str:
        """Return what the command prints, or raise SchedulerError. Bytes that are not UTF-8 become U+FFFD.

        `env` is laid over this process's environment, and None removes a variable.
        """
        return b"".join(self.stream(argv, env, ok)).decode(errors="replace")

    def stream(
        self,
        argv: Sequence[str],
        env: Mapping[str, str | None] | None = None,
        ok: Collection[int] = (0,),
        warnings: bytearray | None = None,
    ) -> Iterator[bytes]:
        """Give the output in pieces, as it comes. A failure is raised after the last, so trust none until then.

        What the command writes to its standard error is added to `warnings`.
        """
        program = os.path.basename(argv[0])
        stderr = bytearray() if warnings is None else warnings
        process = _start(argv, env or {})
        deadline = time.monotonic() + self.timeout
        try:
            yield from self._read(process, program, deadline, stderr)
            while process.poll() is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self._time_left(program, deadline))
        finally:
            _end(process)
        if process.returncode not in ok:
            raise CommandFailed(program, process.returncode, stderr.decode(errors="replace"))

    def _read(
        self, process: subprocess.Popen[bytes], program: str, deadline: float, stderr: bytearray
    ) -> Iterator[bytes]:
        assert process.stdout and process.stderr
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            selector.register(process.stderr, selectors.EVENT_READ)
            while selector.get_map():
                for key, _ in selector.select(self._time_left(program, deadline)):
                    data = os.read(key.fd, _CHUNK_BYTES)
                    if not data:
                        selector.unregister(key.fileobj)
                    elif key.fileobj is process.stdout:
                        yield data
                    elif len(stderr) < _STDERR_BYTES:
                        stderr += data

    def _time_left(self, program: str, deadline: float) -> float:
        if self.stop.is_set():
            raise SchedulerError(f"{program} was ended because nodetide is stopping")
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimedOut(f"{program} did not finish within {self.timeout:g} s (poll.timeout), and was ended")
        return min(left, _STOP_CHECK_S)


def _start(argv: Sequence[str], env: Mapping[str, str | None]) -> subprocess.Popen[bytes]:
    merged = {**os.environ, "LC_ALL": "C", **env}
    try:
        return subprocess.Popen(
            argv,
            env={name: value for name, value in merged.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Sites wrap these commands in scripts, whose children must end with them.
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SchedulerError(f"{argv[0]} was not found: put the scheduler's commands on PATH") from None
    except OSError as error:
        raise SchedulerError(f"cannot run {argv[0]}: {error.strerror}") from None


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # One that is stuck on a dead mount cannot be reaped, and must not hold up the poll.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
    for pipe in (process.stdout, process.stderr):
        if pipe:
            pipe.close()
