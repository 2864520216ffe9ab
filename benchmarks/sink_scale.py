"""The PostgreSQL sink's time and memory as the fleet grows: a snapshot and one round of samples, without Kafka."""

import itertools
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.measure import cpu_seconds_of, parse_arguments, report, resident_mib
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.store import open_store
from nodetide_runtime.garbage import collect_seldom
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot, SnapshotPart
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import SnapshotAssembler, split_snapshot
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

CLUSTER = "sim-scale"
BATCH = 1000


def generate(nodes: int, folder: Path) -> None:
    """The fleet is made apart, so that its memory does not count as the sink's."""
    fleet = Fleet(SimulateSettings(nodes=nodes, seed=1), cluster=CLUSTER, start_ms=now_ms(), interval=10)
    with open(folder / "parts", "wb") as parts, open(folder / "samples", "wb") as samples:
        for _, message in fleet.messages(10):
            if isinstance(message, Sample):
                samples.write(encode(message) + b"\n")
            elif isinstance(message, Snapshot):
                parts.writelines(encode(part) + b"\n" for part in split_snapshot(message, CLUSTER, "benchmark", 0))


def store_all(url: str, folder: Path) -> tuple[float, float, float, float]:
    """Return the CPU seconds of the snapshot and of the samples, the time that all took, and the peak MiB."""
    collect_seldom()  # as the role does
    began = time.monotonic()
    with (
        open_store(url, CLUSTER) as store,
        open(folder / "parts", "rb") as parts,
        open(folder / "samples", "rb") as lines,
    ):

        def write_snapshot() -> None:
            assembler, decode = SnapshotAssembler(), MessageDecoder(SnapshotPart).decode
            for line in parts:
                if snapshot := assembler.add(decode(line)):
                    store.write_snapshot(snapshot, snapshot.ts)

        def write_samples() -> None:
            decode = MessageDecoder(Sample).decode
            while batch := list(map(decode, itertools.islice(lines, BATCH))):
                store.write_samples((sample, sample.ts) for sample in batch)

        costs = cpu_seconds_of(write_snapshot), cpu_seconds_of(write_samples)
    return *costs, time.monotonic() - began, resident_mib(os.getpid(), "VmHWM")


def main() -> None:
    sizes = (200,) if parse_arguments(__doc__).quick else (1000, 10_000, 100_000)
    with (
        open_directory("sink") as folder,
        Postgres(folder, {"shared_buffers": "2GB", "max_wal_size": "8GB"}) as postgres,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for nodes in sizes:
            pool.submit(generate, nodes, folder).result()
            snapshot, samples, elapsed, mib = pool.submit(store_all, postgres.create_database(), folder).result()
            report(f"{nodes:,} nodes: CPU of the first snapshot", [snapshot], "s")
            report(f"{nodes:,} nodes: CPU of a round of samples", [samples], "s")
            report(f"{nodes:,} nodes: time for both, with the database's", [elapsed], "s")
            report(f"{nodes:,} nodes: peak memory", [mib], "MiB")


if __name__ == "__main__":
    main()
