"""PostgreSQL 17 with real TimescaleDB (its Apache edition), from Debian trixie. It needs root."""

import os

import psycopg

from tests.services.postgres import Postgres
from tests.services.processes import Process, Unavailable, run_checked, unprivileged
from tests.services.roots import debian_root

BIN = "/usr/lib/postgresql/17/bin"
SETTINGS = {"shared_preload_libraries": "timescaledb", "timescaledb.telemetry_level": "off"}

# ROOT FOLDER COMMAND...: in a mount namespace of its own, run COMMAND in ROOT as nobody, with FOLDER as /mnt.
_IN_ROOT = """
root=$1 folder=$2; shift 2
mount --bind "$folder" "$root/mnt"; mount --rbind /dev "$root/dev"
exec /usr/sbin/chroot --userspec=nobody:nogroup "$root" env -i "$@"
"""


class Timescale(Postgres):
    def __init__(self, directory):
        if os.geteuid() != 0:
            raise Unavailable("TimescaleDB runs from another Debian release, which needs root")
        super().__init__(directory, SETTINGS)
        root = debian_root("trixie", "usr/share/postgresql/17/extension/timescaledb.control")
        self._prefix = ["unshare", "--mount", "sh", "-ec", _IN_ROOT, "sh", root, self.directory]

    def create_database(self, schema="public"):
        """Make an empty database with the extension's functions in `schema`, or if that is None, without it."""
        url = super().create_database()
        if schema:
            with psycopg.connect(url) as db:
                db.execute(f'CREATE SCHEMA IF NOT EXISTS "{schema}"; CREATE EXTENSION timescaledb SCHEMA "{schema}"')
        return url

    def start(self):
        if self.process and self.process.running:
            return
        unprivileged(self.directory)
        if not (self.directory / "data").exists():
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            run_checked([*self._prefix, f"{BIN}/initdb", *options, "/mnt/data"])
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [*self._prefix, f"{BIN}/postgres", "-D", "/mnt/data", *settings]
        self.process = Process(command, self.directory / "server.log")
        self.process.wait_until(lambda: self._execute("SELECT 1"), what="a connection", ignore=psycopg.OperationalError)
