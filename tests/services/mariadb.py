"""A MariaDB server. When tests run as root it runs as nobody, so give it an `open_directory`."""

import uuid
from pathlib import Path

import pymysql

from tests.services.processes import Process, Service, find_program, free_port, run_checked, unprivileged

ACCOUNT = """\
CREATE USER IF NOT EXISTS tester@'127.0.0.1' IDENTIFIED BY 'tester-password';
GRANT ALL ON *.* TO tester@'127.0.0.1' WITH GRANT OPTION;
"""


class MariaDB(Service):
    """`settings` are options of mariadbd. The user in `url` holds every privilege."""

    def __init__(self, directory, settings=None):
        self.directory = Path(directory).absolute() / "mariadb"
        self.port = free_port()
        self.process = None
        self._settings = {
            "bind-address": "127.0.0.1",
            "port": self.port,
            "socket": self.directory / "socket",
            "init-file": self.directory / "account.sql",
            "skip-name-resolve": "on",
            "character-set-server": "utf8mb4",  # as in Debian's configuration
            "collation-server": "utf8mb4_general_ci",
            **(settings or {}),
        }

    def url(self, database=""):
        return f"mysql://tester:tester-password@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement):
        login = {"host": "127.0.0.1", "port": self.port, "user": "tester", "password": "tester-password"}
        with pymysql.connect(**login) as connection, connection.cursor() as cursor:
            return cursor.execute(statement)

    def create_database(self):
        """Make an empty database and return its URL."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        if self.process and self.process.running:
            return
        server = find_program("mariadbd", "mariadb-server")
        owner = unprivileged(self.directory)
        data = self.directory / "data"
        # A server clears its tmpdir of temporary tables when it starts, so two must not share one.
        storage = ["--no-defaults", f"--datadir={data}", f"--tmpdir={self.directory}", "--innodb-log-file-size=32M"]
        if not data.exists():
            run_checked([find_program("mariadb-install-db", "mariadb-server"), *storage, "--skip-test-db"], **owner)
            (self.directory / "account.sql").write_text(ACCOUNT)
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = Process([server, *storage, *settings], self.directory / "server.log", **owner)
        self.process.wait_until(lambda: self._execute("SELECT 1"), what="a connection", ignore=pymysql.OperationalError)

    def stop(self):
        if self.process:
            self.process.stop()

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self):
        """Start again on the same port and data, after a crash if it is still running."""
        self.kill()
        self.start()
