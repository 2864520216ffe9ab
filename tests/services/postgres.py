"""A PostgreSQL server. When tests run as root it runs as nobody, so give it an `open_directory`."""

import contextlib
import signal
import uuid
from pathlib import Path

import psutil
import psycopg

from tests.services.processes import Process, Service, find_program, free_port, run_checked, unprivileged, wait_until


def postgres_program(name):
    # Debian keeps the server's programs off PATH, in one folder per version.
    return find_program(name, "postgresql", also_in=sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Postgres(Service):
    """`settings` are lines of postgresql.conf. The superuser is postgres, and any password is accepted."""

    def __init__(self, directory, settings=None):
        self.directory = Path(directory).absolute() / "postgres"
        self.port = free_port()
        self.process = None
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        self._settings |= settings or {}

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True, connect_timeout=30) as connection:
            return connection.execute(statement)

    def create_database(self):
        """Make an empty database and return its URL."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        if self.process and self.process.running:
            return
        owner = unprivileged(self.directory)
        data = self.directory / "data"
        if not data.exists():
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            run_checked([postgres_program("initdb"), *options, data], **owner)
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = Process(
            [postgres_program("postgres"), "-D", data, *settings], self.directory / "server.log", **owner
        )
        self.process.wait_until(lambda: self._execute("SELECT 1"), what="a connection", ignore=psycopg.OperationalError)

    def stop(self):
        if self.process:
            self.process.stop(signal.SIGINT)  # SIGTERM would wait for the clients to leave

    def kill(self):
        """Crash the server. Each backend is in a process group of its own, so they are killed one by one."""
        if not (self.process and self.process.running):
            return
        self.process.freeze()  # so that it starts no more of them
        backends = psutil.Process(self.process.pid).children()
        for backend in backends:
            with contextlib.suppress(psutil.NoSuchProcess):
                backend.kill()
        self.process.kill()
        wait_until(lambda: all(map(_has_ended, backends)), what="the backends to end")

    def restart(self):
        """Start again on the same port and data, after a crash if it is still running."""
        self.kill()
        self.start()
