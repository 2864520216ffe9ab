import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodetide_consumers.admin.topics import create_topics
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings


@pytest.fixture
def settings(kafka, cluster):
    settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address))
    create_topics(settings)
    return settings


class Hook(ThreadingHTTPServer):
    """Takes posts and answers with `status`, or while that is None, never."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-path"
        self.status = 200
        self.attempts = 0
        self.taken, self.headers = [], []
        self.closing = threading.Event()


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
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
