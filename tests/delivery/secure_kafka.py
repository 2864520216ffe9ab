"""The broker that deploy/kafka describes, started from those very files with the unit's own command lines."""

import os
import shlex
import string
import sys
from pathlib import Path

from tests.services import kafka
from tests.services.processes import Process, Service, find_program, free_port, run_checked

DEPLOY = Path(__file__).resolve().parents[2] / "deploy" / "kafka"


def make_certificate(folder, *arguments):
    find_program("openssl", "openssl")
    folder.mkdir(exist_ok=True)
    run_checked([DEPLOY / "make-certificate", *arguments], cwd=folder)
    return folder / f"{arguments[0]}.pem"


def _assignments(path):
    lines = path.read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line and not line.startswith("#"))


class SecureKafka(Service):
    cluster = "hpc"

    def __init__(self, directory):
        self.directory = directory
        self.ca_file = directory / "ca.crt"
        self.process = None
        port = free_port(3)
        self.passwords_address, self.certificates_address = f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"
        self._variables = _assignments(DEPLOY / "kafka.env") | {
            "KAFKA_HOST": "127.0.0.1",
            "KAFKA_VOTERS": f"1@127.0.0.1:{port + 2}",
            "KAFKA_PASSWORDS_PORT": str(port),
            "KAFKA_CERTIFICATES_PORT": str(port + 1),
            "KAFKA_CONTROLLER_PORT": str(port + 2),
            "KAFKA_JAVA_OPTIONS": " ".join(["-Xmx512m", *kafka.QUICK_START, *kafka.LOGGING]),
            "STATE_DIRECTORY": str(directory),
            "CREDENTIALS_DIRECTORY": str(directory),
        }

    def _command(self, name):
        line = string.Template(_assignments(DEPLOY / "kafka.service")[name]).substitute(self._variables)
        line = line.replace("/usr/bin/java", kafka._java()).replace("/opt/kafka/libs", str(kafka._jars()))
        return shlex.split(line.replace("/etc/kafka", str(DEPLOY)))

    def start(self):
        make_certificate(self.directory, "broker", "127.0.0.1")
        make_certificate(self.directory, "admin")
        environment = os.environ | self._variables
        run_checked(self._command("ExecStartPre"), env=environment)
        self.process = Process(self._command("ExecStart"), self.directory / "broker.log", env=environment)
        self.process.wait_for_output("Kafka Server started", timeout=240)
        self.create_users()

    def stop(self):
        if self.process:
            self.process.kill()

    def create_users(self):
        command = [sys.executable, DEPLOY / "create_users.py", self.directory / "users"]
        run_checked(command, env=os.environ | self.with_certificate(self.directory / "admin.pem"))

    def password_file(self, role):
        return self.directory / "users" / f"{self.cluster}-{role}.password"

    def with_password(self, role):
        """The environment in which a command acts as a role's user."""
        return self._reaching(self.passwords_address) | {
            "NODETIDE_KAFKA_USERNAME": f"{self.cluster}-{role}",
            "NODETIDE_KAFKA_PASSWORD_FILE": str(self.password_file(role)),
        }

    def with_certificate(self, path):
        return self._reaching(self.certificates_address) | {"NODETIDE_KAFKA_CERT_FILE": str(path)}

    def _reaching(self, address):
        return {
            "NODETIDE_CLUSTER": self.cluster,
            "NODETIDE_KAFKA_BROKERS": address,
            "NODETIDE_KAFKA_CA_FILE": str(self.ca_file),
        }

    def client_config(self, role):
        """The same for a plain Kafka client."""
        return {
            "security.protocol": "sasl_ssl",
            "ssl.ca.location": str(self.ca_file),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": f"{self.cluster}-{role}",
            "sasl.password": self.password_file(role).read_text().strip(),
        }

    def refusals(self):
        return [line for line in self.process.output().splitlines() if " is Denied " in line]
