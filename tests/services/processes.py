"""What every test server needs: ports, waiting, child processes, and a word on what the machine lacks."""

import fcntl
import functools
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# Below the kernel's ephemeral ports, so no outgoing connection takes one while its server restarts.
PORTS = range(20000, 32000)
_reserved_ports = set()


class Unavailable(Exception):
    """This machine lacks something that a service needs. The message says what."""


class NoCgroupV1(Unavailable):
    """The kernel was booted without cgroup v1, which no package can make up for."""


def find_program(name, package, also_in=()):
    """Return a program's path, or raise Unavailable naming the Debian package that has it."""
    folders = [*map(str, also_in), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        raise Unavailable(f"{name} is not installed: apt-get install {package}, or run .ci/install-packages")
    return path


@functools.cache
def _port_locks():
    return os.open(Path(tempfile.gettempdir(), f"nodetide-test-ports-{os.getuid()}"), os.O_CREAT | os.O_RDWR, 0o600)


def _reserve(port):
    """Lock one byte per port until this process ends, so that test runs side by side never share one."""
    if port in _reserved_ports:
        return False
    try:
        fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    _reserved_ports.add(port)
    return True


def free_port(count=1):
    """Reserve `count` consecutive unused ports on 127.0.0.1 and return the first."""
    for _ in range(1000):
        first = random.SystemRandom().randrange(PORTS.start, PORTS.stop - count)
        if all(_reserve(port) for port in range(first, first + count)):
            return first
    raise OSError(f"no {count} free ports in {PORTS}")


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout=60, what="a condition", *, ignore=()):
    """Return the first true value of `condition()`. Exceptions of the types in `ignore` mean "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            last = condition()
        except ignore as error:
            last = error
        else:
            if last:
                return last
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


def run_checked(command, *, check=True, timeout=180, **options):
    """Run a command to its end and capture its output as text. A failure's message includes that output."""
    command = [str(word) for word in command]
    if options.get("input") is None:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout, **options)
    if check and result.returncode != 0:
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


@contextmanager
def open_directory(name):
    """A temporary folder that other users can enter, unlike pytest's, for servers that drop root."""
    with tempfile.TemporaryDirectory(prefix=f"nodetide-{name}-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def unprivileged(directory):
    """Make `directory` for a server that refuses root, and return the subprocess options that suit it."""
    directory.mkdir(parents=True, exist_ok=True)
    if os.geteuid() != 0:
        return {"cwd": directory}
    nobody = pwd.getpwnam("nobody")
    os.chown(directory, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": directory, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Process:
    """A child process in a process group of its own, with its stdout and stderr in the file `log`."""

    def __init__(self, command, log, **options):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        options.setdefault("stdin", subprocess.DEVNULL)
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            self.popen = subprocess.Popen(self.command, stdout=output, stderr=output, start_new_session=True, **options)
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def returncode(self):
        return self.popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def output(self):
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def wait_until(self, condition, timeout=120, what="a condition", *, ignore=()):
        """Wait for `condition()`, but give up as soon as this process ends, and show its output."""

        try:
            wait_until(lambda: not self.running or condition(), timeout, what, ignore=ignore)
            if not self.running:
                with suppress(ignore):
                    if condition():  # it may have been met just before the end
                        return
                raise AssertionError(f"exited with {self.returncode} while we waited for {what}")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.command} printed:\n{self.output()[-5000:]}") from None

    def wait_for_output(self, text, timeout=120):
        self.wait_until(lambda: text in self.output(), timeout, f"the output {text!r}")

    def send_signal(self, number):
        self.popen.send_signal(number)

    def signal_group(self, number):
        """Signal its children too, as a terminal does on Ctrl-C."""
        os.killpg(self.pid, number)

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def stop(self, number=signal.SIGTERM, timeout=30):
        """Ask the process to end and return its exit status, which is -9 if it had to be killed."""
        self.send_signal(number)
        self.thaw()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        """SIGKILL the process and the children in its group."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        return self.wait()


class Service:
    """Makes `start` and `stop` a context manager, which also cleans up after a failed start."""

    def start(self):
        raise NotImplementedError

    def stop(self):
        raise NotImplementedError

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
