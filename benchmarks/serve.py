"""`serve` on real Kafka: its rate beside a loop that only consumes, its growth with the fleet, and its delay."""

import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import httpx
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.measure import cpu_seconds_of, parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.prometheus_text import render
from nodetide_consumers.serve.metrics.native import native_families
from nodetide_consumers.serve.run import serve_feed, tune_interpreter
from nodetide_consumers.serve.server_state import ServerState
from nodetide_runtime.transport.kafka.config import consumer_config, producer_config
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.codec import encode
from nodetide_schemas.record import now_ms
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import Snapshot
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from nodetide_schemas.topics import SAMPLES, SCHEDULER
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, free_port, wait_until

# Long enough that what was published stays current until it has been measured.
SLOW_INTERVAL_S = 600
PROBE_EVERY_S = 0.1


def new_cluster(brokers: str, name: str) -> Settings:
    settings = Settings(cluster=f"sim-{name}", kafka=KafkaSettings(brokers=brokers))
    create_topics(settings)
    return settings


def fill(settings: Settings, fleet_settings: SimulateSettings, rounds: int, snapshots: bool) -> int:
    """Publish each sample in a batch of its own, as separate agents do. Return how many there were."""
    cluster, count = settings.cluster, 0
    fleet = Fleet(fleet_settings, cluster=cluster, start_ms=now_ms(), interval=SLOW_INTERVAL_S, poll_interval=3600)
    producer = Producer(producer_config(settings.kafka, "benchmark", {"batch.num.messages": 1}))
    for _, message in fleet.messages(rounds * SLOW_INTERVAL_S):
        if isinstance(message, Sample):
            count += 1
            producer.produce(SAMPLES.name(cluster), encode(message), message.node)
        elif isinstance(message, Snapshot) and snapshots:
            for part in split_snapshot(message, cluster, "benchmark", 0):
                producer.produce(SCHEDULER.name(cluster), encode(part), "benchmark")
        if len(producer) > 5000:
            producer.flush()
    producer.flush()
    return count


def consume_only(settings: Settings, count: int) -> None:
    config = consumer_config(settings.kafka, "benchmark", "benchmark", {"fetch.queue.backoff.ms": 20})
    with closing(Consumer(config)) as consumer:
        consumer.assign([TopicPartition(SAMPLES.name(settings.cluster), n, 0) for n in range(SAMPLES.partitions)])
        while count > 0:
            count -= len(consumer.consume(1000, 0.1))


def fold(settings: Settings) -> None:
    with serve_feed(settings, lookback=3600) as feed:
        live = ServerState(settings, feed)
        while not live.ready:
            live.step()


def measure_rate(brokers: str, nodes: int, repeats: int) -> None:
    settings = new_cluster(brokers, "rate")
    count = fill(settings, SimulateSettings(nodes=nodes, seed=1, queues=("shared",)), rounds=10, snapshots=False)
    pairs = [
        (cpu_seconds_of(lambda: consume_only(settings, count)), cpu_seconds_of(lambda: fold(settings)))
        for _ in range(repeats)
    ]
    report("only consuming, about 8 jobs a sample", [count / alone for alone, _ in pairs], "samples a CPU second")
    report("consuming, decoding and folding", [count / folding for _, folding in pairs], "samples a CPU second")
    report("serve's rate against only consuming", [alone / folding for alone, folding in pairs], at_least=0.3)


def start_serve(nodetide: Nodetide, settings: Settings, **env: str) -> tuple[Process, httpx.Client]:
    address = f"127.0.0.1:{free_port()}"
    flags = ["--kafka", settings.kafka.brokers, "--cluster", settings.cluster, "--listen", address]
    process = nodetide.start("serve", *flags, env=env)
    process.wait_for_output("listening on")
    return process, httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=300)


def measure_growth(nodetide: Nodetide, brokers: str, nodes: int) -> None:
    settings = new_cluster(brokers, f"size{nodes}")
    fill(settings, SimulateSettings(nodes=nodes, seed=1), rounds=1, snapshots=True)
    quiet = {"NODETIDE_AGENT_INTERVAL": str(SLOW_INTERVAL_S), "NODETIDE_SERVE_STATE_INTERVAL": "0"}
    process, client = start_serve(nodetide, settings, **quiet)
    wait_until(lambda: client.get("/readyz").is_success, timeout=600)
    started = process_cpu_seconds(process.pid)
    client.get("/metrics").raise_for_status()
    scraped = process_cpu_seconds(process.pid)
    client.get("/metrics").raise_for_status()
    shared = process_cpu_seconds(process.pid) - scraped
    later = []
    for _ in range(3):
        time.sleep(1 + nodes / 4000)  # until the view has expired
        before = process_cpu_seconds(process.pid)
        client.get("/metrics").raise_for_status()
        later.append(process_cpu_seconds(process.pid) - before)
    report(f"{nodes:,} nodes: CPU from launch until ready", [started], "s")
    report(f"{nodes:,} nodes: CPU of the first scrape, gzip included", [scraped - started], "s", at_most=1)
    report(f"{nodes:,} nodes: CPU of a scrape that sums the samples again, but not the snapshot", later, "s", at_most=1)
    report(f"{nodes:,} nodes: CPU of a scrape whose sums have been made", [shared], "s", at_most=1)
    report(f"{nodes:,} nodes: peak memory", [resident_mib(process.pid, "VmHWM")], "MiB")
    process.stop()


def browse(client: httpx.Client, stop: threading.Event) -> None:
    """Load the server as one open overview page and one Prometheus do."""
    turn = 0
    while not stop.wait(5):
        turn += 1
        for path in ["/api/v1/cluster", "/api/v1/nodes?columns=name,cpu_busy"] + ["/metrics"] * (turn % 3 == 0):
            client.get(path)


def probe_delays(settings: Settings, client: httpx.Client, seconds: float) -> list[float]:
    """Send one node's samples, and time each from its sending until the API shows it or a later one."""
    producer = Producer(producer_config(settings.kafka, "benchmark", {"linger.ms": 0}))
    epoch, sent, delays = str(now_ms()), list[float](), list[float]()
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(delays) < len(sent):
        # Samples that fell due while the server kept us waiting count from when they were due.
        while (due := end - seconds + len(sent) * PROBE_EVERY_S) < min(time.monotonic(), end):
            probe = Sample(
                v=1, cluster=settings.cluster, node="p", ts=now_ms(), epoch=epoch, seq=len(sent), interval=10
            )
            producer.produce(SAMPLES.name(settings.cluster), encode(probe), probe.node)
            sent.append(due)
        producer.poll(0)
        shown = client.get("/api/v1/nodes/p").json().get("sample", {})
        if shown.get("epoch") == epoch:
            delays += [time.monotonic() - at for at in sent[len(delays) : shown["seq"] + 1]]
        time.sleep(PROBE_EVERY_S)
    return delays


def measure_delay(nodetide: Nodetide, brokers: str, nodes: int, seconds: float) -> None:
    settings = new_cluster(brokers, "delay")
    process, client = start_serve(nodetide, settings)
    flags = ["--kafka", brokers, "--cluster", settings.cluster, "--nodes", str(nodes), "--separate-batches"]
    simulator = nodetide.start("simulate", *flags, env={"NODETIDE_SIMULATE_JOB_LENGTH": "60"})
    wait_until(lambda: client.get("/api/v1/nodes?up=true&limit=0").json()["total"] > 0.9 * nodes, timeout=300)
    stop = threading.Event()
    browser = threading.Thread(target=browse, args=(client, stop))
    browser.start()
    cpu_before = process_cpu_seconds(process.pid)
    delays = probe_delays(settings, client, seconds)
    cores = (process_cpu_seconds(process.pid) - cpu_before) / seconds
    stop.set()
    browser.join()
    name = f"{nodes:,} nodes at 10 s, jobs of about a minute"
    report(f"{name}: delay until the API shows a sample", delays, "s")
    report(
        f"{name}: its 99th percentile", [statistics.quantiles(delays, n=100, method="inclusive")[98]], "s", at_most=2
    )
    report(f"{name}: CPU with scrapes, a page, the state topic and ten probes a second", [cores], "cores")
    report(f"{name}: peak memory", [resident_mib(process.pid, "VmHWM")], "MiB")
    simulator.stop()
    process.stop()


def measure_churn(nodes: int, minutes: int) -> None:
    """In event time, since a snapshot keeps ended jobs for five minutes and so grows for that long."""
    fleet_settings = SimulateSettings(nodes=nodes, seed=1, job_length=60)
    before = sys.getallocatedblocks()
    fleet = Fleet(fleet_settings, cluster="churn", start_ms=now_ms(), interval=30, poll_interval=30)
    state, blocks = ClusterState(), []
    for taken, message in fleet.messages(minutes * 60):
        if isinstance(message, Sample):
            state.add_sample(message, taken)
        elif isinstance(message, Snapshot):
            state.add_snapshot(message, taken)
            render(native_families(state.view(taken), [], fleet.cluster, 0))
            blocks.append(sys.getallocatedblocks() - before)
    third = len(blocks) // 3
    growth = statistics.mean(blocks[-third:]) / statistics.mean(blocks[third:-third])
    report(f"{minutes} minutes of job churn: live objects in the last third over the middle one", [growth], at_most=1.1)


def main() -> None:
    quick = parse_arguments(__doc__).quick
    tune_interpreter()
    measure_churn(*((50, 20) if quick else (100, 45)))
    with (
        tempfile.TemporaryDirectory() as folder,
        KafkaCluster(Path(folder) / "kafka", quick_start=quick, heap="1g") as kafka,
        Nodetide(folder) as nodetide,
    ):
        measure_rate(kafka.address, *((1000, 1) if quick else (10_000, 5)))
        measure_delay(nodetide, kafka.address, *((100, 3) if quick else (10_000, 60)))
        for nodes in (200,) if quick else (1000, 10_000):
            measure_growth(nodetide, kafka.address, nodes)


if __name__ == "__main__":
    main()
