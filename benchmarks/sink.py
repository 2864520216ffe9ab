"""Each sink's rate beside a bare idempotent bulk insert into the same tables, and two sinks sharing the work.

The baseline is handed finished rows, and does nothing but insert them, skipping duplicates. A store is handed samples,
and keeps its ledger, roll-ups and summaries too. Rates are by the wall clock; CPU time includes the server's.
"""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from confluent_kafka import Producer
from msgspec.structs import replace

from benchmarks.measure import family_cpu_seconds, parse_arguments, report
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.standins.bi_table.mysql import MysqlConnection
from nodetide_consumers.standins.bi_table.rows import BiRow, TextColumn, bi_row
from nodetide_consumers.standins.bi_table.target import BiTableTarget
from nodetide_consumers.standins.monster.rows import job_row
from nodetide_consumers.standins.monster.target import MonsterTarget
from nodetide_consumers.store import Store, open_database, open_store
from nodetide_consumers.store.database import RAW_TABLES
from nodetide_consumers.store.sample_rows import JOB_COLUMNS, NODE_COLUMNS, job_rows, node_row, row_head
from nodetide_consumers.store.target import Received
from nodetide_runtime.garbage import collect_seldom
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.topics import SAMPLES
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.mariadb import MariaDB
from tests.services.postgres import Postgres
from tests.services.processes import Process, open_directory

CLUSTER = "sim-sink"
BATCH = 1000  # a second's samples from 10,000 nodes
START = (now_ms() // 300_000 - 2) * 300_000

ItemT = TypeVar("ItemT")


def five_minutes(nodes: int) -> tuple[Snapshot, list[Sample]]:
    """Return the first snapshot, and one roll-up's worth of samples with about 8 jobs each."""
    settings = SimulateSettings(nodes=nodes, seed=1, queues=("shared",), fault_rate=0)
    messages = [
        m for _, m in Fleet(settings, cluster=CLUSTER, start_ms=START, interval=10, poll_interval=600).messages(299)
    ]
    return next(m for m in messages if isinstance(m, Snapshot)), [m for m in messages if isinstance(m, Sample)]


def chunks(items: list[ItemT], size: int = BATCH) -> list[list[ItemT]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def store_seconds(url: str, snapshot: Snapshot, samples: list[Sample]) -> float:
    with open_store(url, CLUSTER) as store:
        store.write_snapshot(snapshot, START)
        writing = timed(lambda: [store.write_samples((s, s.ts) for s in batch) for batch in chunks(samples)])
        rolling = timed(lambda: list(iter(store.roll_up, False)))
        assert store.query("SELECT SUM(samples) FROM node_rollups") == [(len(samples),)]
    return writing + rolling


def bare_seconds(url: str, samples: list[Sample]) -> float:
    open_store(url, CLUSTER).close()
    batches = []
    for number, batch in enumerate(chunks(samples)):
        heads = [(row_head(CLUSTER, sample, sample.ts, number), sample) for sample in batch]
        jobs = [row for head in heads for row in job_rows(*head, {})]
        batches.append({"node_samples": [node_row(*head) for head in heads], "job_samples": jobs})
    with closing(open_database(url)) as db:
        db.make_room(RAW_TABLES, [sample.ts for sample in samples])
        with db.transaction():
            columns = {"node_samples": NODE_COLUMNS, "job_samples": JOB_COLUMNS}
            for table in columns if url.startswith("postgres") else ():
                db.execute(f"CREATE TEMPORARY TABLE new_{table} (LIKE {table}) ON COMMIT DELETE ROWS")

        def insert(table: str, rows: list[Any]) -> None:
            if url.startswith("postgres"):
                db.append(f"new_{table}", columns[table], rows)
                db.execute(f"INSERT INTO {table} SELECT * FROM new_{table} ON CONFLICT DO NOTHING")
            else:
                db.insert(table, columns[table], rows, "ON CONFLICT DO NOTHING")

        def insert_all() -> None:
            for batch in batches:
                with db.transaction():
                    for table, rows in batch.items():
                        insert(table, rows)

        return timed(insert_all)


def compare_store(
    name: str, new_url: Callable[[], str], snapshot: Snapshot, samples: list[Sample], repeats: int
) -> None:
    pairs = [(store_seconds(new_url(), snapshot, samples), bare_seconds(new_url(), samples)) for _ in range(repeats)]
    report(f"{name}, with roll-ups", [len(samples) / ours for ours, _ in pairs], "samples a second")
    report(f"{name}, of the bare insert's rate", [bare / ours for ours, bare in pairs], at_least=0.5)


def polls_with_churn(nodes: int) -> list[list[Received]]:
    """Return eleven minutes of half-hour jobs: each snapshot, and the runs that ended before it."""
    settings = SimulateSettings(nodes=nodes, seed=1, queues=("shared",), fault_rate=0, job_length=1800)
    minutes, ended = [], []
    for taken, message in Fleet(settings, cluster=CLUSTER, start_ms=START, interval=600, poll_interval=60).messages(
        659
    ):
        if isinstance(message, FinishedRun):
            ended.append(Received(message, taken))
        elif isinstance(message, Snapshot):
            minutes.append([Received(message, taken), *ended])
            ended = []
    return minutes


def monster_ratio(postgres: Postgres, minutes: list[list[Received]]) -> float:
    """The baseline adds new jobs, but does not update those that have started or ended, as the sink must."""
    seconds, urls = [], [postgres.create_database(), postgres.create_database()]
    for url, later in zip(urls, (minutes[1:], []), strict=True):
        with closing(MonsterTarget(Settings(cluster=CLUSTER, store=url))) as target:
            target.open()
            target.write(minutes[0])
            seconds.append(sum(timed(partial(target.write, records)) for records in later))
    with psycopg.connect(urls[0]) as db:
        batches = [monster_rows(db, records[0]) for records in minutes[1:]]
    with psycopg.connect(urls[1], autocommit=True) as db:
        db.execute("CREATE TEMPORARY TABLE new_jobs (LIKE slurm.jobs) ON COMMIT DELETE ROWS")

        def insert(batch: dict[str, list[Any]]) -> None:
            with db.transaction():
                for table, rows in batch.items():
                    with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                        for row in rows:
                            copy.write_row(row)
                db.execute("INSERT INTO slurm.jobs SELECT * FROM new_jobs ON CONFLICT DO NOTHING")

        return sum(timed(partial(insert, batch)) for batch in batches) / seconds[0]


def monster_rows(db: psycopg.Connection[Any], poll: Received) -> dict[str, list[Any]]:
    """Return the rows that the sink made of one snapshot, by the table that the baseline copies them to."""
    assert isinstance(poll.content, Snapshot)
    minute = f"timestamp = to_timestamp({poll.time // 60_000 * 60})"
    tables = [f"slurm.{name}" for name in ("state", "cpu_load", "memory_used", "memoryusage", "node_jobs")]
    rows = {table: db.execute(f"SELECT * FROM {table} WHERE {minute}").fetchall() for table in tables}
    assert rows["slurm.state"], "the sink skipped a minute"
    return rows | {"new_jobs": [job_row(job, CLUSTER, {}, state_as_list=False) for job in poll.content.jobs]}


def bi_table_ratio(mariadb: MariaDB, snapshot: Snapshot, count: int) -> float:
    started = itertools.cycle(job for job in snapshot.jobs if job.start)
    jobs = [replace(next(started), id=str(n), start=START + n * 100, end=START + 10**7) for n in range(count)]
    runs = [Received(FinishedRun(v=1, cluster=CLUSTER, scheduler="slurm", ts=START, job=job), START) for job in jobs]
    url = mariadb.create_database()
    with closing(BiTableTarget(Settings(cluster=CLUSTER, store=url))) as target:
        target.open()
        ours = timed(lambda: [target.write(batch) for batch in chunks(runs)])
    rows = [bi_row(job, CLUSTER, None, dict.fromkeys(BiRow._fields, TextColumn(255, 255, "utf8mb4"))) for job in jobs]
    columns, values = ", ".join(f"`{name}`" for name in BiRow._fields), ", ".join(["%s"] * len(BiRow._fields))
    with closing(MysqlConnection(url, None)) as db:
        with db.exclusive_transaction() as cursor:
            cursor.execute("TRUNCATE job_table")
            cursor.execute("ALTER TABLE job_table ADD UNIQUE (id_job, time_submit, time_start)")

        def insert(batch: list[BiRow | None]) -> None:
            with db.exclusive_transaction() as cursor:
                cursor.executemany(f"INSERT IGNORE INTO job_table ({columns}) VALUES ({values})", batch)

        return sum(timed(partial(insert, batch)) for batch in chunks(rows)) / ours


def whole_sinks(directory: Path, postgres: Postgres, snapshot: Snapshot, samples: list[Sample]) -> None:
    """Run the real command on real Kafka, with one sink and then with two."""
    assert postgres.process is not None
    with KafkaCluster(directory, quick_start=False, heap="1g") as kafka, Nodetide(directory) as nodetide:
        for number in (1, 2):
            cluster, url = f"sinks{number}", postgres.create_database()
            create_topics(Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address)))
            sinks = [nodetide.start("sink", url, "--kafka", kafka.address, "--cluster", cluster) for _ in range(number)]
            for sink in sinks:
                sink.wait_until(lambda sink=sink, n=number: partitions(sink) in ((19,), range(1, 19))[n - 1])
            with open_store(url, cluster) as store:
                store.write_snapshot(snapshot, START)
                pids = [sink.pid for sink in sinks] + [postgres.process.pid]
                before = [family_cpu_seconds(pid) for pid in pids]
                publish(kafka.address, cluster, samples)
                wait_for_roll_up(store, len(samples))
                *ours, server = (family_cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True))
            cores = 1000 / len(samples)
            report(f"{number} PostgreSQL sink(s) at 1,000 samples a second: the sinks", [sum(ours) * cores], "cores")
            report(f"{number} PostgreSQL sink(s) at 1,000 samples a second: the server", [server * cores], "cores")
            if number == 2:
                report("2 sinks: the less busy one's share of their CPU time", [min(ours) / sum(ours)])
            for sink in sinks:
                sink.stop()


def partitions(sink: Process) -> int:
    counts = [int(line.split()[-2]) for line in sink.output().splitlines() if " reading " in line]
    return counts[-1] if counts else 0


def publish(address: str, cluster: str, samples: list[Sample]) -> None:
    batching = {"batch.num.messages": 1, "compression.type": "lz4", "partitioner": "murmur2_random"}
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, **batching})
    for batch in chunks(samples):
        for sample in batch:
            late = replace(sample, cluster=cluster, age=(now_ms() - sample.ts) / 1000)
            producer.produce(SAMPLES.name(cluster), encode(late), sample.node)
        producer.flush()


def wait_for_roll_up(store: Store, samples: int) -> None:
    while store.query("SELECT COALESCE(SUM(last_seq + 1), 0) FROM agent_epochs")[0][0] < samples:
        time.sleep(0.5)
    while store.pending_rows():
        store.roll_up()
        time.sleep(0.1)


def main() -> None:
    quick = parse_arguments(__doc__).quick
    collect_seldom()  # as the role does
    repeats = 1 if quick else 3
    snapshot, samples = five_minutes(200 if quick else 1000)
    print(f"{len(samples):,} samples with {sum(len(s.jobs or ()) for s in samples) / len(samples):.1f} jobs each")
    with open_directory("sink") as directory, Postgres(directory) as postgres:
        files = (f"sqlite:///{directory}/{number}.db" for number in itertools.count())
        compare_store("SQLite", files.__next__, snapshot, samples, 3 * repeats)  # its ratio varies most
        compare_store("PostgreSQL", postgres.create_database, snapshot, samples, repeats)
        minutes = polls_with_churn(100 if quick else 500)
        ratios = [monster_ratio(postgres, minutes) for _ in range(repeats)]
        report("MonSTer with job churn, of the bare insert's rate", ratios, at_least=0.5)
        with MariaDB(directory) as mariadb:
            ratios = [bi_table_ratio(mariadb, snapshot, 3000 if quick else 10_000) for _ in range(repeats)]
        report("BI table, of the bare insert's rate", ratios, at_least=0.5)
        whole_sinks(directory, postgres, snapshot, samples)


if __name__ == "__main__":
    main()
