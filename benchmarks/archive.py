"""The Parquet archive: its size, its sink's CPU time beside PostgreSQL's, and a job's plot from 100 million rows."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from benchmarks.measure import family_cpu_seconds, parse_arguments, report, resident_mib
from benchmarks.sink import CLUSTER, START, partitions, publish, wait_for_roll_up
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.archive.archive import Archive
from nodetide_consumers.archive.opening import open_history
from nodetide_consumers.archive.tables import JOBS, TIME
from nodetide_consumers.archive.target import ArchiveTarget
from nodetide_consumers.store import open_store
from nodetide_consumers.store.database import DAY_MS
from nodetide_consumers.store.target import Received
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.history.test_sink import metric
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import free_port, open_directory

HOUR_MS = 3_600_000
SPRING = (START // DAY_MS - 270) * DAY_MS


def simulated(nodes: int, start: int, seconds: int) -> Iterator[Sample]:
    settings = SimulateSettings(nodes=nodes, seed=1, queues=("shared",), fault_rate=0)
    fleet = Fleet(settings, cluster=CLUSTER, start_ms=start, interval=10, poll_interval=3600)
    return (message for _, message in fleet.messages(seconds - 1) if isinstance(message, Sample))


def size(directory: Path, nodes: int) -> list[Sample]:
    """Write one hour, which is one file of each table and shard, and return the samples of some of the nodes."""
    target = ArchiveTarget(Settings(cluster=CLUSTER, store=f"parquet://{directory}"))
    target.open()
    samples, kept, jobs = simulated(nodes, SPRING, 3600), list[Sample](), 0
    while batch := list(islice(samples, 1000)):
        target._hold([Received(sample, sample.ts) for sample in batch])
        kept += (sample for sample in batch if sample.node.endswith(("001", "002", "003")))
        jobs += sum(len(sample.jobs or ()) for sample in batch)
    target._buffer.flush(target._archive)
    megabytes = sum(file.stat().st_size for file in directory.rglob("*.parquet")) / 1e6 * 24 / nodes
    report(f"a node-day of {nodes:,} nodes, with {jobs / nodes / 360:.1f} jobs each", [megabytes], "MB", at_most=4)
    return kept


def plot_time(directory: Path, samples: list[Sample], wanted_rows: int) -> None:
    """The hour's job rows are repeated for the hours after it, and a job's plot then spans as many as it likes."""
    archive = Archive(f"parquet://{directory}", CLUSTER)
    files = archive.files(archive.day_folder(JOBS, SPRING // DAY_MS))
    hours = -(-wanted_rows // sum(archive.footer(file).rows for file in files))
    for file in files:
        rows = archive.read(JOBS, [file], JOBS.schema.names, None)
        taken, column = rows["taken"].cast(pa.int64()), rows.column_names.index("taken")
        for hour in range(1, hours):
            later = rows.set_column(column, "taken", pc.add(taken, hour * HOUR_MS).cast(TIME))
            folder = archive.day_folder(JOBS, SPRING // DAY_MS + hour // 24)
            archive.folder.create(f"{folder}/{file.base_name[:2]}-{hour + 1:06d}.parquet", JOBS.encode(later))
    total = sum(archive.footer(file).rows for file in archive.all_files(JOBS))
    settings = Settings(cluster=CLUSTER, archive=archive.folder.url)
    url, span = f"sqlite:///{directory}/history.db", min(hours, 12)
    with open_store(url, CLUSTER) as store:
        for hour in range(span):
            shift = hour * HOUR_MS
            store.write_samples((replace(s, ts=s.ts + shift, seq=s.seq + hour * 360), s.ts + shift) for s in samples)
        list(iter(store.roll_up, False))
        while store.expire(START, 0).more:
            pass
        jobs = [job for (job,) in store.query("SELECT job FROM job_lives WHERE samples = ? LIMIT 10", (span * 360,))]
    seconds = []
    for job in jobs:
        with open_history(url, settings, read_only=True) as store:  # so that nothing is cached
            began = time.perf_counter()
            history = store.job_history(job)
            seconds.append(time.perf_counter() - began)
        assert history.step < 300 and None not in history.values["mem"]
    report(f"the plots of a {span}-hour job, from {total:,} rows", seconds, "s", at_most=1)


def sink_rates(directory: Path, samples: list[Sample]) -> None:
    """Each sink reads the same backlog from Kafka. PostgreSQL's time includes the server's, and the roll-ups."""
    with KafkaCluster(directory, heap="1g") as kafka, Postgres(directory) as postgres, Nodetide(directory) as nodetide:
        assert postgres.process is not None
        create_topics(Settings(cluster=CLUSTER, kafka=KafkaSettings(brokers=kafka.address)))
        url, listen = postgres.create_database(), f"127.0.0.1:{free_port()}"
        flags = "--kafka", kafka.address, "--cluster", CLUSTER
        sql = nodetide.start("sink", url, *flags)
        parquet = nodetide.start("sink", f"parquet://{directory}/sunk", *flags, env={"NODETIDE_HEALTH_LISTEN": listen})
        for sink in (sql, parquet):
            sink.wait_until(lambda sink=sink: partitions(sink))
        pids = parquet.pid, sql.pid, postgres.process.pid
        before = [family_cpu_seconds(pid) for pid in pids]
        publish(kafka.address, CLUSTER, samples)
        with open_store(url, CLUSTER) as store:
            wait_for_roll_up(store, len(samples))
        while metric(listen, "samples_total") < len(samples):
            time.sleep(2)
        ours, *theirs = (family_cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True))
        report("the archive's sink", [len(samples) / ours], "samples a CPU second")
        report("of the PostgreSQL sink and its server", [sum(theirs) / ours], "times", at_least=2)
        report("its peak memory", [resident_mib(parquet.pid, "VmHWM")], "MiB")


def main() -> None:
    quick = parse_arguments(__doc__).quick
    with open_directory("archive") as directory:
        size(directory / "small", 12)
        samples = size(directory / "large", 50 if quick else 500)
        plot_time(directory / "large", samples, 10**6 if quick else 10**8)
        sink_rates(directory, list(simulated(200 if quick else 1000, START - 1_200_000, 300 if quick else 1500)))


if __name__ == "__main__":
    main()
