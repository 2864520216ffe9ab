"""The headroom of `nodetide detect` on real Kafka, at its defaults, and how four replicas share the work.

The topics are filled beforehand, one sample a batch, with messages stamped 10 s apart. The real command then replays
them, and the CPU time of all its threads is set against the event time covered.
"""

import re
import statistics
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
from confluent_kafka import Consumer, Producer, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.large_fleet import EIGHT_JOBS_A_NODE, INTERVAL_S, MIXED, POLL_S, Queues, fleet_messages
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from benchmarks.shares import one_of
from benchmarks.system_load import agent_producers
from nodetide_runtime.transport.kafka.config import consumer_config, producer_config
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import ALL_TOPICS, JOBS, SAMPLES, SCHEDULER
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port

REPLICAS = 4
# As the detector's. By default, most of what is timed would have been fetched before the clock starts.
_SMALL_QUEUE = {"queued.max.messages.kbytes": 16 * 1024, "fetch.queue.backoff.ms": 20}


def fill(settings: Settings, nodes: int, queues: Queues, seconds: int, partitions: int = SAMPLES.partitions) -> int:
    """Return how many messages there are. The topics keep the senders' stamps, so that time can be made up."""
    cluster = settings.cluster
    admin = AdminClient({"bootstrap.servers": settings.kafka.brokers or ""})
    topics = [NewTopic(each.name(cluster), partitions if each is SAMPLES else each.partitions) for each in ALL_TOPICS]
    for created in admin.create_topics(topics).values():
        created.result()
    # A request for each sample is the slowest part of this benchmark, so the third that is not timed goes in bulk.
    bulk = Producer(producer_config(settings.kafka, "benchmark"))
    singles = agent_producers(settings)
    start, count = (now_ms() // 30_000 * 30 - seconds) * 1000, 0
    messages = (
        each for each in fleet_messages(cluster, nodes, start, seconds, queues=queues) if each.topic is not JOBS
    )
    is_timed = False
    for count, (time_ms, topic, key, value) in enumerate(messages, 1):
        if not is_timed and time_ms >= start + seconds * 1000 / 3:
            is_timed = not bulk.flush()
        # One connection for each partition, so that its stamps are in order.
        producer = singles[murmur2(key, partitions) % len(singles)] if is_timed and topic is SAMPLES else bulk
        producer.produce(topic.name(cluster), value, key, timestamp=time_ms)
        if count % 5000 == 0 or topic is SCHEDULER:
            for each in (bulk, *singles):
                each.flush()
    for each in (bulk, *singles):
        each.flush()
    return count


def consume_only(kafka: KafkaSettings, cluster: str, count: int) -> float:
    """Return the CPU seconds a message of a loop that only reads. The first third is left out."""
    with closing(Consumer(consumer_config(kafka, "benchmark", "baseline", _SMALL_QUEUE))) as consumer:
        topics = (SAMPLES, SCHEDULER)
        consumer.assign([TopicPartition(t.name(cluster), n, 0) for t in topics for n in range(t.partitions)])
        for stretch in (count // 3, count - count // 3):
            start, left = time.process_time(), stretch
            while left > 0:
                left -= len(consumer.consume(min(left, 1000), 1))
        return (time.process_time() - start) / stretch


def gauges(client: httpx.Client, port: int) -> dict[str, float]:
    with suppress(httpx.TransportError):
        text = client.get(f"http://127.0.0.1:{port}/metrics").text
        return {name: float(value) for name, value in re.findall(r"(?m)^nodetide_detect_(\w+)\S* (\S+)", text)}
    return {}


def replay(
    nodetide: Nodetide, settings: Settings, count: int, replicas: int = 1, place: int = 0
) -> tuple[float, float]:
    """Run one of `replicas`. Return its CPU seconds, all at the rate after the first third, and its peak MiB."""
    port = free_port()
    # Making a client costs more than a request.
    with one_of(replicas, place, settings, "detect") as env, httpx.Client(timeout=60, trust_env=False) as client:
        arguments = ["detect", "--kafka", settings.kafka.brokers, "--cluster", settings.cluster]
        process = nodetide.start(*arguments, env=env | {"NODETIDE_HEALTH_LISTEN": f"127.0.0.1:{port}"})

        def read_at_least(wanted: float) -> tuple[float, float]:
            while (read := gauges(client, port).get("messages_total", 0)) < wanted:
                assert process.running, process.output()
                time.sleep(0.2)
            return read, process_cpu_seconds(process.pid)

        (begun, cpu_before), (_, cpu_after) = read_at_least(count / 3), read_at_least(count)
        assert begun < count, "the replay was over before it could be measured"
        assert not gauges(client, port)["rule_errors_total"], process.output()
        mib = resident_mib(process.pid, "VmHWM")
        process.stop()
    return (cpu_after - cpu_before) / (count - begun) * count, mib


def main() -> None:
    quick = parse_arguments(__doc__).quick
    # Whole poll periods are timed, so that snapshots and samples count in their true ratio.
    nodes, seconds = (2000, 6 * POLL_S) if quick else (10_000, 3 * POLL_S)
    fleets = [("8 jobs a node", EIGHT_JOBS_A_NODE), ("mixed, with many-node and GPU jobs", MIXED)][: 1 if quick else 2]
    with (
        tempfile.TemporaryDirectory() as folder,
        KafkaCluster(Path(folder) / "kafka", quick_start=quick, heap="1g") as broker,
        Nodetide(folder) as nodetide,
    ):
        for number, (label, queues) in enumerate(fleets):
            settings = Settings(cluster=f"sim-{number}", kafka=KafkaSettings(brokers=broker.address))
            name = f"{nodes:,} nodes at {INTERVAL_S} s, {label}"
            count = fill(settings, nodes, queues, seconds)
            # The machine's speed drifts, so one alone is run both before and after the others.
            alone = [replay(nodetide, settings, count)]
            shared = [replay(nodetide, settings, count, REPLICAS, place) for place in range(1 if quick else REPLICAS)]
            alone += [] if quick else [replay(nodetide, settings, count)]
            report(f"{name}: headroom of one core", [seconds / cpu for cpu, _ in alone], "times", at_least=4)
            baseline = consume_only(settings.kafka, settings.cluster, count) * count
            report(f"{name}: CPU against only consuming", [cpu / baseline for cpu, _ in alone], "times")
            report(f"{name}: peak memory", [mib for _, mib in alone], "MiB")
            cpu_alone, mib_alone = map(statistics.mean, zip(*alone, strict=True))
            each = f"{name}: each of {REPLICAS} replicas against one"
            report(f"{each}, CPU", [cpu / cpu_alone for cpu, _ in shared], at_most=0.4)
            report(f"{each}, peak memory", [mib / mib_alone for _, mib in shared], at_most=0.5)


if __name__ == "__main__":
    main()
