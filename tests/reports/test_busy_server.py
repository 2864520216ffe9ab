"""Reports never hold up a job's page, and work that nobody waits for is dropped, in the database too."""

import select
import socket
import threading
from contextlib import ExitStack

import httpx
import pytest

import nodetide as library
from nodetide_consumers.reports import query
from nodetide_consumers.reports.usage import Report
from nodetide_consumers.serve import report_routes, responses
from nodetide_consumers.store import StoreUnavailable
from tests.live.serving import example_live, example_store, serving
from tests.services.processes import wait_until

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n WHERE ? <> ''"
THREADS, QUEUE = 2, 16


def ask(client, route="report"):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    connection.sendall(f"GET /api/v1/{route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def report_rows_from(monkeypatch, rows):
    monkeypatch.setattr(report_routes, "usage_report", lambda *_, **__: Report([], rows()))


@pytest.fixture
def client(store_url):
    with serving(example_live(store=example_store(url=store_url))) as client:
        yield client


def test_a_full_queue_refuses_at_once_and_hanging_up_stops_the_queries(client, monkeypatch):
    begun, real = [], report_routes.usage_report
    monkeypatch.setattr(report_routes, "usage_report", lambda *args, **named: begun.append(1) or real(*args, **named))
    with monkeypatch.context() as patch, ExitStack() as clients:
        patch.setattr(query, "_SUMS", ENDLESS)
        waiting = [clients.enter_context(ask(client)) for _ in range(60)]
        wait_until(lambda: len(select.select(waiting, [], [], 0)[0]) == 60 - THREADS - QUEUE, what="the refusals")
        refusal = client.get("/api/v1/report")
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "2")
        assert "queue for report requests is full" in refusal.json()["error"]
        assert client.get("/api/v1/jobs/293").json()["job"]["user"] == "bernhard"
        assert len(begun) == THREADS
    # Each thread was in an endless query, so an answer shows that the database has stopped one.
    with library.Client(str(client.base_url)) as python:
        assert [row["cluster"] for row in python.report("cluster")] == ["hpc"]
    assert len(begun) <= 2 * THREADS + 1  # those that waited were never begun


def test_the_python_client_waits_its_turn(client, monkeypatch):
    go_on, refused = threading.Event(), []

    def slow():
        go_on.wait(60)
        yield {"jobs": 1}

    report_rows_from(monkeypatch, slow)
    with ExitStack() as clients, library.Client(str(client.base_url)) as python:
        waiting = [clients.enter_context(ask(client)) for _ in range(THREADS + QUEUE + 1)]
        assert select.select(waiting, [], [], 60)[0]
        python._http.event_hooks["response"] = [lambda response: (refused.append(response.status_code), go_on.set())]
        assert (python.report(), refused) == ([{"jobs": 1}], [503, 200])


def test_a_failure_halfway_never_passes_for_a_whole_answer(client, monkeypatch):
    def failing():
        yield from [{"jobs": 1}] * 5000
        raise StoreUnavailable("it went away")

    report_rows_from(monkeypatch, failing)
    with pytest.raises(httpx.TransportError):
        client.get("/api/v1/report")


def test_a_client_that_stops_reading_gives_up_its_thread(client, monkeypatch):
    ended = threading.Event()

    def endless():
        try:
            while True:
                yield {"name": "x" * 1000}
        finally:
            ended.set()

    report_rows_from(monkeypatch, endless)
    monkeypatch.setattr(responses, "_STALLED_S", 0.2)
    with ask(client):
        assert ended.wait(60)
