"""One job's history and a month's report with 10 million job samples stored, and the bytes that a node-day takes.

An hour of a simulated fleet goes through the store. SQL then copies it to other hours of the month under other job
ids, which is many times quicker. Its runs are copied more often, to make over 100,000 in all. One more job runs on
32 nodes for a day. The two databases are loaded side by side, and then measured one at a time.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from typing import Any

from benchmarks.measure import parse_arguments, report
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.reports.usage import ReportRequest, usage_report
from nodetide_consumers.store import Store, open_database, open_store
from nodetide_consumers.store.database import DAY_MS, RAW_TABLES, ROLLUP_TABLES
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import FinishedRun
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

CLUSTER = "sim-history"
HOUR_MS = 3_600_000
START = (now_ms() // DAY_MS - 31) * DAY_MS
COPIED = ("node_samples", "job_samples", *ROLLUP_TABLES, "job_lives")
# These only speed up the loading. Reads meet the default shared_buffers.
QUICK_LOADING = {"max_wal_size": "8GB", "fsync": "off", "full_page_writes": "off", "autovacuum": "off"}
TIMES = {"ts", "taken", "first_taken", "last_taken", "submitted", "started", "ended", "measured_until"}


def store_an_hour(store: Store, nodes: int) -> None:
    settings = SimulateSettings(nodes=nodes, seed=1, queues=("shared",), fault_rate=0, job_length=1800)
    messages = [
        m for _, m in Fleet(settings, cluster=CLUSTER, start_ms=START, interval=10, poll_interval=600).messages(3599)
    ]
    store.write_runs(m for m in messages if isinstance(m, FinishedRun))
    store.write_samples((m, m.ts) for m in messages if isinstance(m, Sample))
    store.roll_up()


def copy_the_hour(url: str, tables: Sequence[str], copies: int) -> None:
    shifts = [(copy * 719 // copies) * HOUR_MS for copy in range(1, copies + 1)]
    with closing(open_database(url)) as db:
        db.make_room(RAW_TABLES + ROLLUP_TABLES, [START + shift for shift in shifts])
        for table in tables:
            with db.transaction():
                db.execute(f"CREATE TEMPORARY TABLE hour AS SELECT * FROM {table}")
            for shift in shifts:
                changed = {name: f"{name} + {shift}" for name in TIMES} | {"job": f"'{shift // HOUR_MS:03}' || job"}
                with db.transaction():
                    values = ", ".join(changed.get(name, name) for name in db.columns(table))
                    db.execute(f"INSERT INTO {table} SELECT {values} FROM hour")
            with db.transaction():
                db.execute("DROP TABLE hour")


def store_a_wide_job(store: Store, hours: int) -> None:
    jobs = [JobSample(id="wide", user="ana", since=START, cpus_used=60.0, mem=2**35, mem_limit=2**36)]
    common: dict[str, Any] = {"v": 1, "cluster": CLUSTER, "epoch": "e", "interval": 10.0, "jobs": jobs}
    for hour in range(hours):
        seqs = range(hour * 360, (hour + 1) * 360)
        samples = (Sample(**common, node=f"w{n}", seq=seq, ts=START + seq * 10_000) for seq in seqs for n in range(32))
        store.write_samples((sample, sample.ts) for sample in samples)
        store.roll_up()


def stored_bytes(store: Store, url: str, tables: Sequence[str]) -> int:
    names = f"({', '.join(map(repr, tables))})"
    if url.startswith("sqlite"):
        sql = f"SELECT SUM(pgsize) FROM dbstat WHERE name IN (SELECT name FROM sqlite_master WHERE tbl_name IN {names})"
    else:
        sql = (
            f"SELECT SUM(pg_total_relation_size(inhrelid)) FROM pg_inherits WHERE inhparent::regclass::text IN {names}"
        )
    return int(store.query(sql)[0][0])


def seconds(read: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        assert read(), "the read found nothing"
        times.append(time.perf_counter() - start)
    return times


def count(store: Store, table: str) -> int:
    return int(store.query(f"SELECT COUNT(*) FROM {table}")[0][0])


def load(name: str, url: str, quick: bool) -> None:
    with open_store(url, CLUSTER) as store:
        store_an_hour(store, 10 if quick else 50)
        node_samples, job_samples, runs = (count(store, table) for table in ("node_samples", "job_samples", "runs"))
        copies = 2 if quick else 10_000_000 // job_samples
        copy_the_hour(url, COPIED, copies)
        copy_the_hour(url, ["runs"], 2 if quick else 100_000 // runs)
        node_days = node_samples * (copies + 1) / 8640
        for kind, tables in (("samples", RAW_TABLES), ("roll-ups", ROLLUP_TABLES)):
            size = stored_bytes(store, url, tables) / node_days
            report(f"{name}, {kind} of a node with {job_samples / node_samples:.1f} jobs", [size], "bytes a node-day")
        store_a_wide_job(store, 1 if quick else 24)
        print(f"{name} holds {count(store, 'job_samples'):,} job samples and {count(store, 'runs'):,} runs", flush=True)
    if name == "PostgreSQL":  # as autovacuum would have done during the month
        with closing(open_database(url)) as db, db.transaction():
            db.execute("ANALYZE runs, job_lives, job_rollups")


def measure(name: str, url: str) -> None:
    with open_store(url, CLUSTER) as store:
        ((job,),) = store.query("SELECT job FROM job_lives WHERE job <> 'wide' ORDER BY samples DESC LIMIT 1")
        month = {"since": str(START), "until": str(START + 30 * DAY_MS)}

        def months_report(by: str) -> object:
            request = ReportRequest(by=[by], since=month["since"], until=month.get("until"))
            return list(usage_report(store, request, Settings().report).rows)

        reads = {
            "a one-node job's history": lambda: store.job_history(job).values,
            "a 32-node job's history": lambda: store.job_history("wide").values,
            "a month's report by user": lambda: months_report("user"),
            "a month's report by day": lambda: months_report("day"),
        }
        for what, read in reads.items():
            report(f"{name}, {what}", seconds(read), "s", at_most=1)


def main() -> None:
    quick = parse_arguments(__doc__).quick
    with open_directory("history") as directory, Postgres(directory, settings=QUICK_LOADING) as postgres:
        urls = {"SQLite": f"sqlite:///{directory}/history.db", "PostgreSQL": postgres.create_database()}
        with ProcessPoolExecutor(len(urls)) as loaders:
            list(loaders.map(load, urls, urls.values(), [quick] * len(urls)))
        for name, url in urls.items():
            measure(name, url)


if __name__ == "__main__":
    main()
