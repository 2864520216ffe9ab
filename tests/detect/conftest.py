import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.services.processes import find_program


@pytest.fixture
def settings(kafka, cluster):
    settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address))
    create_topics(settings)
    return settings


@pytest.fixture
def certificate(tmp_path):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([find_program("openssl", "openssl"), *request.split(), *names], check=True, capture_output=True)
    return cert, key


class Hook(ThreadingHTTPServer):
    """Takes posts and answers with `status`, or while that is None, never."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}/secret-path"
        self.status = 200
        self.attempts = 0
        self.taken, self.headers = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, status = self.server, self.server.status
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.attempts += 1
        if status is None:
            hook.closing.wait()
            return
        if status == 200:
            hook.headers.append(self.headers)
            hook.taken.append(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with Hook() as server:
        yield server
