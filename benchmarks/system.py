"""The whole system for 15 minutes: 10,000 simulated nodes, Kafka, serve, detect, a PostgreSQL sink and Prometheus.

Everything shares this machine, the simulator too. Each minute it prints every part's CPU and memory, and the lag.
"""

import argparse
import random
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import httpx
import psutil

from benchmarks.measure import process_cpu_seconds, report, resident_mib
from nodetide_consumers.sinks.run import sink_group
from nodetide_consumers.store import open_store
from nodetide_consumers.streams.lag import GroupLag
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import SAMPLES, group_id
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import free_port, open_directory
from tests.services.prometheus import Prometheus

CLUSTER = "sim-system"
INTERVAL_S = 10
# With a median run of 10 minutes, most jobs are replaced during the benchmark.
JOB_LENGTH_S = 600


def watch_delays(url: str, delays: list[float], stop: threading.Event) -> None:
    """Time how long after it was taken a sample first shows in the API. Each is an upper bound.

    A node's next sample is due one interval after its last, so the node is asked for every 0.1 s from then on.
    """
    choose = random.Random(threading.current_thread().name).choice
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False) as api:
        nodes = api.get("nodes", params={"columns": "name", "up": "true"}).json()["columns"]["name"]
        while not stop.is_set():
            node = choose(nodes)
            last = api.get(f"nodes/{node}").json()["node"]["sampled"] / 1000
            if stop.wait(max(0, last + INTERVAL_S - time.time())):
                return
            while api.get(f"nodes/{node}").json()["node"]["sampled"] / 1000 < last + INTERVAL_S / 2:
                if time.time() > last + 7 * INTERVAL_S or stop.wait(0.1):
                    break  # it still counts, as a delay of a minute
            if not stop.is_set():
                delays.append(time.time() - (last + INTERVAL_S))


def family_cpu_seconds(pid: int) -> float:
    """Count a server's children too, as PostgreSQL works in them."""
    parent = psutil.Process(pid)
    ended = parent.cpu_times().children_user + parent.cpu_times().children_system
    return process_cpu_seconds(pid) + ended + sum(process_cpu_seconds(child.pid) for child in parent.children())


def follow(pids: dict[str, int], lags: dict[str, GroupLag], minutes: int, minute_s: int) -> None:
    cores: dict[str, list[float]] = {name: [] for name in pids}
    for minute in range(1, minutes + 1):
        began, before = time.monotonic(), {name: family_cpu_seconds(pid) for name, pid in pids.items()}
        behind: dict[str, list[int]] = {name: [] for name in lags}
        while time.monotonic() < began + minute_s:
            time.sleep(min(7, minute_s))
            for name, lag in lags.items():
                behind[name].append(lag.position().behind)
        for name, pid in pids.items():
            cores[name].append((family_cpu_seconds(pid) - before[name]) / (time.monotonic() - began))
        use = ", ".join(f"{name} {cores[name][-1]:.2f}/{resident_mib(pid):.0f}" for name, pid in pids.items())
        waiting = ", ".join(f"{name} {statistics.median(counts):,.0f}" for name, counts in behind.items())
        print(f"{minute:2}: cores/MiB {use}; uncommitted samples {waiting}", flush=True)
    for name in pids:
        report(f"{name}", cores[name], "cores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run small, only to show that the benchmark works")
    parser.add_argument("--minutes", type=int, default=15)
    parser.add_argument("--batched", action="store_true", help="let samples share Kafka batches, as real agents cannot")
    options = parser.parse_args()
    nodes, minutes, minute_s = (300, 2, 15) if options.quick else (10_000, options.minutes, 60)
    with ExitStack() as stack:
        enter: Callable = stack.enter_context
        directory = enter(open_directory("system"))
        kafka = enter(KafkaCluster(directory / "kafka", heap="1g", quick_start=False))
        postgres = enter(Postgres(directory, {"shared_buffers": "2GB", "max_wal_size": "8GB"}))
        nodetide = enter(Nodetide(directory / "nodetide"))
        store, address = postgres.create_database(), f"127.0.0.1:{free_port()}"
        with open_store(store, CLUSTER) as opened:
            groups = {"sink": sink_group(CLUSTER, opened.id)} | {r: group_id(CLUSTER, r) for r in ("serve", "detect")}
        env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": CLUSTER, "NODETIDE_STORE": store}
        nodetide.run("topics", env=env, check=True)
        roles = {role: nodetide.start(role, env=env | {"NODETIDE_SERVE_LISTEN": address}) for role in groups}
        # No node falls silent, so that a sample that does not show is the pipeline's fault.
        fleet = {"JOB_LENGTH": JOB_LENGTH_S, "FAULTS": "job_idle,job_stalled,job_memory_growing"}
        fleet_env = env | {f"NODETIDE_SIMULATE_{name}": value for name, value in fleet.items()}
        batching = () if options.batched else ("--separate-batches",)
        roles["simulate"] = nodetide.start("simulate", "--nodes", nodes, *batching, env=fleet_env)
        scraper = enter(Prometheus(directory, [address], scrape={"scrape_interval": "30s", "scrape_timeout": "25s"}))

        def nodes_up() -> int:
            return httpx.get(f"http://{address}/api/v1/cluster", timeout=60).json()["capacity"]["nodes_up"]

        stack.push(lambda failure, *_: print(nodetide.transcript()) if failure else None)
        roles["simulate"].wait_until(lambda: nodes_up() > 0.9 * nodes, 90, "the fleet", ignore=(httpx.HTTPError,))
        settings = Settings(cluster=CLUSTER, kafka=KafkaSettings(brokers=kafka.address))
        lags = {name: enter(GroupLag(settings, group, [SAMPLES])) for name, group in groups.items()}
        servers = {"kafka": kafka.brokers[0].process, "postgres": postgres.process, "prometheus": scraper.process}
        delays: list[float] = []
        stop = threading.Event()
        stack.callback(stop.set)
        for _ in range(8):
            threading.Thread(target=watch_delays, args=(f"http://{address}", delays, stop), daemon=True).start()
        follow({name: process.pid for name, process in (roles | servers).items()}, lags, minutes, minute_s)

        report("time from a sample to the API", delays, "s")
        report("samples in the API within 2 s", [100 * sum(d <= 2 for d in delays) / len(delays)], "%", at_least=99)
        report("series in a scrape", [scraper.value("scrape_samples_scraped") or 0])
        report("scrapes that worked", [100 * (scraper.value("avg_over_time(up[1h])") or 0)], "%")
        report("mean scrape", [scraper.value("avg_over_time(scrape_duration_seconds[1h])") or 0], "s")
        logs = sum(file.stat().st_size for file in (directory / "kafka").rglob(f"*{CLUSTER}.samples-*/*.log"))
        with GroupLag(settings, "nobody", [SAMPLES]) as unread:
            report("Kafka's disk", [logs / unread.position().behind], "bytes a sample")


if __name__ == "__main__":
    main()
