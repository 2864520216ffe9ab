"""What the largest answers cost `serve`: an array of 100,000 measured tasks, and reports over 300,000 runs.

The server is a process of its own, started anew for each kind of request, so that its peak memory is that request's.
The Kubernetes manifest limits it to 2 GiB.
"""

import asyncio
import multiprocessing
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection

import httpx

from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide_consumers.serve.run import tune_interpreter
from nodetide_consumers.store import open_database, open_store
from tests.live.serving import example_live, serving
from tests.people.large_arrays import finish, measure, task
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

PAGES = {
    "the array": "jobs/500000",
    "a page of its tasks": "jobs/500000/tasks?offset=50000",
    "a page of the report by job": "report?by=job&limit=1000",
    "the report by user": "report",
}
WHOLE = {
    "all its tasks": "jobs/500000/tasks?limit=1000000",
    "all its runs": "jobs/500000/runs",
    "the whole report by job": "report?by=job",
}


def load(url: str, tasks: int) -> None:
    with open_store(url, "hpc") as store:
        for array in (500_000, 700_000, 900_000):
            for first in range(0, tasks, 2000):
                jobs = [task(index, array, user=f"u{array}") for index in range(first, first + 2000)]
                finish(store, jobs)
                if array == 500_000:
                    measure(store, jobs)
                    store.roll_up()
    if url.startswith("postgres"):  # as autovacuum does within a minute
        with closing(open_database(url)) as db, db.transaction():
            db.execute("ANALYZE runs, job_lives")


def serve(url: str, parent: Connection) -> None:
    tune_interpreter()
    with serving(example_live(store=url)) as client:
        client.get("/api/v1/jobs/500001").raise_for_status()
        parent.send(str(client.base_url.join("/api/v1/")))
        parent.recv()


@contextmanager
def server(url: str) -> Iterator[tuple[int, httpx.URL]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(url, theirs), daemon=True)
    process.start()
    try:
        yield process.pid or 0, httpx.URL(ours.recv())
    finally:
        ours.send(None)
        process.join()


async def seconds_for(url: httpx.URL, at_once: int = 1) -> float:
    async with httpx.AsyncClient(trust_env=False, timeout=300, verify=False) as client:
        start = time.perf_counter()
        for response in await asyncio.gather(*(client.get(url) for _ in range(at_once))):
            response.raise_for_status()
        return time.perf_counter() - start


def measure_request(name: str, url: str, route: str, *, is_page: bool, at_once: int = 1) -> None:
    with server(url) as (pid, api):
        memory, cpu = resident_mib(pid), process_cpu_seconds(pid)
        times = [asyncio.run(seconds_for(api.join(route), at_once)) for _ in range(3 if is_page else 1)]
        report(name, times, "s", at_most=1 if is_page else 0)
        report(f"{name}, the server's CPU", [(process_cpu_seconds(pid) - cpu) / len(times)], "s")
        report(f"{name}, added memory", [resident_mib(pid, "VmHWM") - memory], "MiB", at_most=100 * at_once)


def measure_hanging_up(name: str, url: str) -> None:
    with server(url) as (_, api):
        with ExitStack() as clients:
            for _ in range(60):
                client = clients.enter_context(socket.create_connection((api.host, api.port)))
                client.sendall(b"GET /api/v1/report?by=job HTTP/1.1\r\nHost: localhost\r\n\r\n")
            during = asyncio.run(seconds_for(api.join("jobs/500001")))
        report(f"{name}, a job's page while 60 clients ask for a report", [during], "s", at_most=1)
        after = asyncio.run(seconds_for(api.join("jobs/500001")))
        report(f"{name}, a job's page when they have hung up", [after], "s", at_most=1)


def main() -> None:
    tasks = 2000 if parse_arguments(__doc__).quick else 100_000
    with open_directory("reads") as directory, Postgres(directory) as postgres:
        for name, url in {"SQLite": f"sqlite:///{directory}/h.db", "PostgreSQL": postgres.create_database()}.items():
            load(url, tasks)
            for what, route in (PAGES | WHOLE).items():
                measure_request(f"{name}, {what}", url, route, is_page=what in PAGES)
            measure_request(f"{name}, the array four times at once", url, "jobs/500000", is_page=False, at_once=4)
            measure_hanging_up(name, url)


if __name__ == "__main__":
    main()
