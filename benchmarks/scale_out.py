"""One replica of `serve` and of `detect` at its true share of 100,000 nodes, with all that it has to fetch.

Two cores cannot also run the broker and the fleet at that rate. So `detect` replays topics that were filled
beforehand, and `serve` gets the stream, its scrapes and its rounds of the state topic several times more slowly.
"""

import time
from contextlib import ExitStack
from itertools import pairwise

from benchmarks import detect
from benchmarks.large_fleet import MIXED, POLL_S
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from benchmarks.serve import start_serve
from benchmarks.shares import one_of
from benchmarks.system_load import running_fleet, warm_up_broker
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import open_directory

PARTITIONS = 48
SERVERS = 3
DETECTORS = 8


def measure_serve(nodetide: Nodetide, settings: Settings, nodes: int, slowed: int, period_s: float) -> float:
    """Return the GiB of all replicas."""
    create_topics(settings, partitions=PARTITIONS)
    own = {"NODETIDE_SERVE_STATE_INTERVAL": str(period_s), "NODETIDE_SERVE_SPLIT_NODE_METRICS": "true"}
    with one_of(SERVERS, 0, settings, "serve") as env:
        process, client = start_serve(nodetide, settings, **env, **own)
        with running_fleet(settings, nodes, "", slowed):
            # Scrapes come half way between snapshots.
            spent, scrapes, due = [], [], time.monotonic() - period_s / 2
            for _ in range(4):
                time.sleep(max(0, (due := due + period_s) - time.monotonic()))
                spent.append(process_cpu_seconds(process.pid))
                with client.stream("GET", "/metrics") as answer:
                    series = sum(piece.count(b"\n") for piece in answer.raise_for_status().iter_bytes())
                    scrapes.append(process_cpu_seconds(process.pid) - spent[-1])
            summary = client.get("/api/v1/cluster").json()
        mib = resident_mib(process.pid, "VmHWM")
        process.stop()
    assert summary["capacity"]["nodes_up"] > 0.9 * nodes or period_s < POLL_S, summary
    name = f"one of {SERVERS} servers at {nodes:,} nodes and {summary['jobs']['jobs_running']:,} running jobs"
    report(f"{name}: CPU", [slowed * (b - a) / period_s for a, b in pairwise(spent[1:])], "cores", at_most=1)
    report(f"{name}: CPU while a scrape of {series:,} lines is made", scrapes[1:], "s")
    report(f"{name}: peak memory", [mib / 1024], "GiB")
    return SERVERS * mib / 1024


def measure_detect(nodetide: Nodetide, settings: Settings, nodes: int, seconds: int) -> float:
    """Return the GiB of all replicas."""
    count = detect.fill(settings, nodes, MIXED, seconds, PARTITIONS)
    gib = 0.0
    for place, alike, name in ((0, 1, "the one that speaks for the fleet"), (1, DETECTORS - 1, "another")):
        cpu_s, mib = detect.replay(nodetide, settings, count, DETECTORS, place)
        report(f"of {DETECTORS} detectors at {nodes:,} nodes, {name}: CPU", [cpu_s / seconds], "cores", at_most=1)
        report(f"of {DETECTORS} detectors at {nodes:,} nodes, {name}: peak memory", [mib / 1024], "GiB")
        gib += alike * mib / 1024
    return gib


def main() -> None:
    quick = parse_arguments(__doc__).quick
    nodes, slowed, seconds = (2000, 1, 6 * POLL_S) if quick else (100_000, 3, 3 * POLL_S)
    with ExitStack() as stack:
        folder = stack.enter_context(open_directory("scale-out"))
        broker = stack.enter_context(KafkaCluster(folder / "kafka", quick_start=quick, heap="1g"))
        nodetide = stack.enter_context(Nodetide(folder / "nodetide"))
        served, watched = (
            Settings(cluster=name, kafka=KafkaSettings(brokers=broker.address)) for name in ("sim-serve", "sim-detect")
        )
        warm_up_broker(served, nodes // 2)
        gib = measure_detect(nodetide, watched, nodes, seconds)
        gib += measure_serve(nodetide, served, nodes, slowed, 5 if quick else slowed * POLL_S)
        report("memory of all replicas, extrapolated", [gib], "GiB", at_most=24)


if __name__ == "__main__":
    main()
