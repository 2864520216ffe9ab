"""The headroom of `nodetide detect` on real Kafka, at its defaults, and how two replicas share the work.

The topics are filled beforehand, one sample a batch, with messages stamped 10 s apart. The real command then replays
them, and the CPU time of all its threads is set against the event time covered.
"""

import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import httpx
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.large_fleet import EIGHT_JOBS_A_NODE, INTERVAL_S, MIXED, POLL_S, Queues, fleet_messages
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide_runtime.transport.kafka.config import consumer_config, producer_config
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import ALL_TOPICS, JOBS, SAMPLES, SCHEDULER
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import free_port

REPEATS = 2
# As the detector's. By default, most of what is timed would have been fetched before the clock starts.
_SMALL_QUEUE = {"queued.max.messages.kbytes": 16 * 1024, "fetch.queue.backoff.ms": 20}


def fill(kafka: KafkaSettings, cluster: str, nodes: int, queues: Queues, seconds: int) -> int:
    """Return how many messages there are. The topics keep the senders' stamps, so that time can be made up."""
    admin = AdminClient({"bootstrap.servers": kafka.brokers or ""})
    for created in admin.create_topics([NewTopic(t.name(cluster), t.partitions) for t in ALL_TOPICS]).values():
        created.result()
    # A request for each sample is the slowest part of this benchmark, so the third that is not timed goes in bulk.
    bulk = Producer(producer_config(kafka, "benchmark"))
    single = Producer(producer_config(kafka, "benchmark", {"batch.num.messages": 1, "enable.idempotence": False}))
    start, count = (now_ms() // 30_000 * 30 - seconds) * 1000, 0
    producer = bulk
    messages = (
        each for each in fleet_messages(cluster, nodes, start, seconds, queues=queues) if each.topic is not JOBS
    )
    for count, (time_ms, topic, key, value) in enumerate(messages, 1):
        if producer is bulk and time_ms >= start + seconds * 1000 / 3:
            bulk.flush()
            producer = single
        producer.produce(topic.name(cluster), value, key, timestamp=time_ms)
        if count % 5000 == 0:
            producer.flush()
    producer.flush()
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
    nodetide: Nodetide, kafka: KafkaSettings, cluster: str, count: int, groups: Sequence[str]
) -> list[tuple[float, float]]:
    """Run a replica in each of `groups`. Return their CPU seconds a message after the first third, and peak MiB."""
    ports = [free_port() for _ in groups]
    share = SAMPLES.partitions / groups.count(groups[0])
    arguments = ["detect", "--kafka", kafka.brokers, "--cluster", cluster]
    processes = [
        nodetide.start(
            *arguments, env={"NODETIDE_HEALTH_LISTEN": f"127.0.0.1:{port}", "NODETIDE_KAFKA_PROPERTIES_GROUP_ID": group}
        )
        for port, group in zip(ports, groups, strict=True)
    ]
    begun: dict[int, tuple[float, float]] = {}
    results: dict[int, tuple[float, float]] = {}
    client = httpx.Client(timeout=60, trust_env=False)  # making one costs more than a request
    while len(results) < len(groups):
        time.sleep(0.25)
        for port, process in zip(ports, processes, strict=True):
            assert process.running, process.output()
            values, cpu_s = gauges(client, port), process_cpu_seconds(process.pid)
            read = values.get("messages_total", 0)
            if port not in begun and read >= count / 3 and values["partitions"] == share:
                assert read < count, "the replay was over before it could be measured"
                begun[port] = read, cpu_s
            elif port in begun and port not in results and read >= count:
                assert not values["rule_errors_total"], process.output()
                results[port] = (cpu_s - begun[port][1]) / (read - begun[port][0]), resident_mib(process.pid, "VmHWM")
    client.close()
    for process in processes:
        process.stop()
    return list(results.values())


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
        kafka = KafkaSettings(brokers=broker.address)
        for number, (label, queues) in enumerate(fleets):
            cluster, name = f"sim-{number}", f"{nodes:,} nodes at {INTERVAL_S} s, {label}"
            count = fill(kafka, cluster, nodes, queues, seconds)
            runs = [replay(nodetide, kafka, cluster, count, ["alone"])[0] for _ in range(1 if quick else REPEATS)]
            costs = [cost * count for cost, _ in runs]
            report(f"{name}: headroom of one core", [seconds / cost for cost in costs], "times", at_least=4)
            baseline = consume_only(kafka, cluster, count) * count
            report(f"{name}: CPU against only consuming", [cost / baseline for cost in costs], "times")
            report(f"{name}: peak memory", [mib for _, mib in runs], "MiB")
            if number == 0:
                # Two processes slow each other here, so the baseline is also two, which each do all the work.
                apart, pair = (replay(nodetide, kafka, cluster, count, groups) for groups in (["a", "b"], ["c", "c"]))
                alone = statistics.mean(cost for cost, _ in apart)
                report(f"{name}: CPU of each of two replicas against one", [cost / alone for cost, _ in pair])
                report(f"{name}: peak memory of each of two replicas", [mib for _, mib in pair], "MiB")


if __name__ == "__main__":
    main()
