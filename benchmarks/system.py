"""The whole system for 15 minutes: 10,000 simulated nodes, Kafka, serve, detect, a PostgreSQL sink and Prometheus.

Everything shares this machine, the fleet too. Each minute it prints every part's CPU and memory, and the lag.
"""

import argparse
import re
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks.large_fleet import INTERVAL_S
from benchmarks.measure import family_cpu_seconds, report, resident_mib
from benchmarks.system_load import running_fleet, warm_up_broker
from nodetide_consumers.sinks.run import sink_group
from nodetide_consumers.store import open_store
from nodetide_runtime.transport import Reader, transport_for
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import ALL_TOPICS, SAMPLES, group_id
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import free_port, open_directory, wait_until
from tests.services.prometheus import Prometheus

CLUSTER = "sim-system"
# With a median run of 10 minutes, most jobs are replaced during the benchmark.
JOB_LENGTH_S = 600
FAULTS = ("job_idle", "job_stalled", "job_memory_growing")
# Out of step with the commits, scrapes and polls, so that it sees every stage of them.
LOOK_EVERY_S = 3.7

Series = dict[str, list[float]]


def follow(pids: dict[str, int], lags: dict[str, Reader], minutes: int, minute_s: int) -> tuple[Series, ...]:
    """Return each minute's cores, highest MiB and median of uncommitted samples."""
    series: tuple[Series, ...] = tuple(defaultdict(list) for _ in range(3))
    cores, memory, behind = series
    for minute in range(1, minutes + 1):
        began, before = time.monotonic(), {name: family_cpu_seconds(pid) for name, pid in pids.items()}
        resident, uncommitted = defaultdict(list), defaultdict(list)
        while time.monotonic() < began + minute_s - LOOK_EVERY_S / 2:
            time.sleep(LOOK_EVERY_S)
            for name, pid in pids.items():
                resident[name].append(resident_mib(pid))
            for name, lag in lags.items():
                uncommitted[name].append(lag.group_lag([SAMPLES]).behind)
        for name, pid in pids.items():
            cores[name].append((family_cpu_seconds(pid) - before[name]) / (time.monotonic() - began))
            memory[name].append(max(resident[name]))
        for name in lags:
            behind[name].append(statistics.median(uncommitted[name]))
        use = ", ".join(f"{name} {cores[name][-1]:.2f}/{memory[name][-1]:.0f}" for name in pids)
        waiting = ", ".join(f"{name} {behind[name][-1]:,.0f}" for name in lags)
        print(f"{minute:2}: cores/MiB {use}; uncommitted samples {waiting}", flush=True)
    return series


def sink_lag(client: httpx.Client, address: str) -> float:
    return float(
        re.findall(r"(?m)^nodetide_sink_lag_seconds\S* (\S+)", client.get(f"http://{address}/metrics").text)[0]
    )


@contextmanager
def sampled(read: Callable[[], float]) -> Iterator[list[float]]:
    """Yield a list that gets a reading every second."""
    readings, stop = list[float](), threading.Event()

    def keep_reading() -> None:
        while not stop.wait(1):
            readings.append(read())

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(keep_reading)
        try:
            yield readings
        finally:
            stop.set()
        reader.result()


def report_by_thirds(name: str, values: list[float], unit: str) -> None:
    """The first third fills the five minutes for which snapshots keep ended jobs."""
    third = len(values) // 3
    middle, last = values[third:-third], values[-third:]
    report(f"{name}, middle third", middle, unit)
    report(f"{name}, last third", last, unit)


def report_disk(folder: Path, settings: Settings) -> None:
    with transport_for(settings, "benchmark").reader("nobody") as unread:
        samples = unread.group_lag([SAMPLES]).behind
    for topic in ALL_TOPICS:
        size = sum(file.stat().st_size for file in folder.rglob(f"{topic.name(CLUSTER)}-*/*.log"))
        report(f"Kafka's disk for {topic.suffix}", [size / samples], "bytes a sample")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run small, only to show that the benchmark works")
    parser.add_argument("--minutes", type=int, default=15, help="3 or more")
    parser.add_argument("--job-length", type=float, default=JOB_LENGTH_S, help="the median run, in seconds")
    options = parser.parse_args()
    nodes, minutes, minute_s = (500, 3, 12) if options.quick else (10_000, max(3, options.minutes), 60)
    with ExitStack() as stack:
        enter = stack.enter_context
        directory = enter(open_directory("system"))
        kafka = enter(KafkaCluster(directory / "kafka", heap="1g", quick_start=False))
        settings = Settings(cluster=CLUSTER, kafka=KafkaSettings(brokers=kafka.address))
        warm_up_broker(settings, 10 * nodes)
        postgres = enter(Postgres(directory, {"shared_buffers": "2GB", "max_wal_size": "8GB"}))
        nodetide = enter(Nodetide(directory / "nodetide"))
        stack.push(lambda failure, *_: print(nodetide.transcript()) if failure else None)
        store, address = postgres.create_database(), f"127.0.0.1:{free_port()}"
        with open_store(store, CLUSTER) as opened:
            groups = {"sink": sink_group(CLUSTER, opened.id)} | {r: group_id(CLUSTER, r) for r in ("serve", "detect")}
        env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": CLUSTER, "NODETIDE_STORE": store}
        nodetide.run("topics", env=env, check=True)
        health = f"127.0.0.1:{free_port()}"
        own = {"serve": {"NODETIDE_SERVE_LISTEN": address}, "sink": {"NODETIDE_HEALTH_LISTEN": health}, "detect": {}}
        roles = {role: nodetide.start(role, env=env | own[role]) for role in groups}
        scraper = enter(Prometheus(directory, [address], scrape={"scrape_interval": "30s", "scrape_timeout": "25s"}))
        load = enter(running_fleet(settings, nodes, address, job_length=options.job_length, faults=FAULTS))

        def fleet_is_up() -> bool:
            time.sleep(INTERVAL_S / 2)  # each question sums the cluster
            summary = httpx.get(f"http://{address}/api/v1/cluster", timeout=60, trust_env=False).json()
            return bool(summary["capacity"]["nodes_up"] > 0.9 * nodes)

        wait_until(fleet_is_up, 120, "the fleet", ignore=(httpx.HTTPError,))
        lags = {name: enter(transport_for(settings, "benchmark").reader(group)) for name, group in groups.items()}
        servers = {"kafka": kafka.brokers[0].process, "postgres": postgres.process, "prometheus": scraper.process}
        pids: dict[str, Any] = {
            name: process.pid for name, process in (roles | servers | {"fleet": load.process}).items()
        }
        load.timing = True
        sink_lags = enter(sampled(partial(sink_lag, enter(httpx.Client(timeout=60, trust_env=False)), health)))
        cores, memory, behind = follow(pids, lags, minutes, minute_s)
        load.timing = False
        to_kafka, delays = zip(*[delay.result() for delay in list(load.delays)], strict=True)

        for name in pids:
            report(name, cores[name], "cores")
        for name in roles:
            report_by_thirds(f"{name}'s memory", memory[name], "MiB")
            report_by_thirds(f"{name}'s lag", behind[name], "uncommitted samples")
        report("the sink's lag", sink_lags, "s")
        report("its 99th percentile", [statistics.quantiles(sink_lags, n=100, method="inclusive")[98]], "s")
        # The first minute has the first snapshot, in which every run is new.
        report("its highest after the first minute", [max(sink_lags[minute_s:])], "s", at_most=5)
        report("time from a sample to Kafka's log", to_kafka, "s")
        report("time from a sample to the API", delays, "s")
        report("its 99th percentile", [statistics.quantiles(delays, n=100, method="inclusive")[98]], "s")
        report("samples in the API within 2 s", [100 * sum(d <= 2 for d in delays) / len(delays)], "%", at_least=99)
        run = f"[{minutes * minute_s}s]"
        report("series in a scrape", [scraper.value("scrape_samples_scraped") or 0])
        report("scrapes that worked", [100 * (scraper.value(f"avg_over_time(up{run})") or 0)], "%")
        report("longest scrape", [scraper.value(f"max_over_time(scrape_duration_seconds{run})") or 0], "s")
        report("mean scrape", [scraper.value(f"avg_over_time(scrape_duration_seconds{run})") or 0], "s")
        report_disk(directory / "kafka", settings)


if __name__ == "__main__":
    main()
