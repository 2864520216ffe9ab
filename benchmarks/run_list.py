"""A page of runs by each filter and order, and a year's load, from 5 million runs in PostgreSQL."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.measure import parse_arguments, report
from nodetide_consumers.reports.load import load_history
from nodetide_consumers.reports.run_list import RunsRequest, list_runs
from nodetide_consumers.store import Store, open_database, open_store
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.store.run_choice import RunChoice
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.report import ReportSettings
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

# A year of 1,000 nodes and 2,000 users. A few users, accounts and names have most runs, and most runs are short.
_FILL = """
INSERT INTO runs (cluster, job, submitted, started, ended, source, recorded, scheduler, state, task_count, name,
    user_name, account, queue, cpus, mem, gpus, nodes, node_count, cpu_s, mem_peak, measured_nodes, measured_gpus_used,
    exit_code, work_dir, node_list, allocations)
SELECT 'c', n, ended - ms - n % 3600 * 1000, ended - ms, ended, 'accounting', ended, 'slurm',
    CASE WHEN n % 5000 = 0 THEN 'node_fail' WHEN n % 7 = 0 THEN 'failed' ELSE 'completed' END, 1,
    'work' || CAST(random() ^ 3 * 50000 AS INT), 'user' || owner, 'account' || owner / 10,
    CASE WHEN n % 20000 = 0 THEN 'rare' WHEN n % 10 = 0 THEN 'gpu' ELSE 'cpu' END, cpus, cpus * 2e9,
    CASE WHEN n % 10 = 0 THEN 2 END, 1, 1, cpus * ms * random() / 1000, cpus * 1e9, 1,
    CASE WHEN n % 10 = 0 THEN random() END, 0, '/scratch/user' || owner || '/project/run' || n, 'cn' || node,
    '[{{"node":"cn' || node || '","cpus":' || cpus || '}}]'
FROM (
    SELECT n, {now} - CAST(({runs} - n) * 365.0 * 86400000 / {runs} AS BIGINT) AS ended,
        CAST(exp(random() * 9) * 30000 AS BIGINT) AS ms, CAST(random() ^ 3 * 2000 AS INT) AS owner,
        1 << CAST(random() * 6 AS INT) AS cpus, CAST(random() * 1000 AS INT) AS node
    FROM generate_series(1, {runs}) AS n
) AS made"""
_PAGES = {
    "the latest": RunsRequest(),
    "the busiest user's": RunsRequest(user="user0"),
    "a rare user's": RunsRequest(user="user1999"),
    "an account's failures": RunsRequest(account="account150", state=["failed"]),
    "a rare queue's": RunsRequest(queue="rare"),
    "a rare state's": RunsRequest(state=["node_fail", "boot_fail"]),
    "a node's": RunsRequest(node="cn500"),
    "an unknown node's": RunsRequest(node="none"),
    "a name's": RunsRequest(name="work49999"),
    "a name's start": RunsRequest(name="work499*"),
    "yesterday's": RunsRequest(since="yesterday", until="today"),
    "a day 300 days ago": RunsRequest(since="300d", until="299d"),
    "the most wasteful": RunsRequest(sort="waste"),
    "the most wasteful of GPUs": RunsRequest(sort="gpu_waste"),
    "the most wasteful of a month": RunsRequest(sort="waste", since="30d"),
    "the most wasteful of a day 300 days ago": RunsRequest(sort="waste", since="300d", until="299d"),
    "the busiest user's most wasteful": RunsRequest(user="user0", sort="waste"),
    "a middling user's most wasteful": RunsRequest(user="user40", sort="waste"),
    "a part of a name that no run of this week has": RunsRequest(name="*none*", since="7d"),
    "a part of a name that no run has": RunsRequest(name="*none*"),
}


def seconds(read: Callable[[], object], repeats: int = 3) -> list[float]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        read()
        times.append(time.perf_counter() - began)
    return times


def page(store: Store, request: RunsRequest) -> None:
    runs = list(list_runs(store, request, ReportSettings(), 50))
    assert bool(runs) != ("none" in (request.node or request.name or ""))


def main() -> None:
    count, now = 100_000 if parse_arguments(__doc__).quick else 5_000_000, now_ms()
    with open_directory("runs") as directory, Postgres(directory) as server:
        url = server.create_database()
        with open_store(url, "c") as store:
            db = open_database(url)
            with db.transaction():
                # Making the indexes afterwards is several times faster.
                indexes = db.query("SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^runs_(?!pkey)'")
                db.execute(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
                db.execute(_FILL.format(now=now, runs=count))
                for sql in ("SET LOCAL maintenance_work_mem = '1GB'", *(sql for _, sql in indexes), "ANALYZE runs"):
                    db.execute(sql)
            with db.snapshot():
                db.query("SELECT COUNT(*) FROM runs WHERE cpu_s > 0")  # a first read rewrites every new page
            db.close()
            for what, request in _PAGES.items():
                report(what, seconds(partial(page, store, request)), "s", at_most=0.5)
            for days in (7, 365):
                load = partial(load_history, store, RunChoice(), (now - days * DAY_MS, now), 400)
                report(f"the load of {days} days", seconds(load, 1), "s")


if __name__ == "__main__":
    main()
