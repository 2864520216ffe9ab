"""The agent's CPU time and memory beside node_exporter and collectd, and the size of a sample.

Three real agents at each interval publish to Kafka through their spools, while the peers run on the same machine.
A window is three minutes, so that it holds everything that the agent does less often than it samples.
"""

import json
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.agent_rig import Rig, rig
from benchmarks.measure import parse_arguments, process_cpu_seconds, report, resident_mib
from nodetide_runtime.transport.kafka.config import producer_config
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.node.live_cgroups import LiveCgroups
from tests.services.processes import Process, find_program, free_port, is_listening, wait_until

COLLECTD_CONFIG = """
BaseDir "{folder}"
Hostname "bench"
Interval 1
LoadPlugin cpu
LoadPlugin memory
LoadPlugin load
LoadPlugin cgroups
LoadPlugin network
<Plugin network>
  Server "127.0.0.1" "{port}"
</Plugin>
"""


def start_node_exporter(folder: Path, port: int) -> Process:
    program = find_program("prometheus-node-exporter", "prometheus-node-exporter")
    command = [program, f"--web.listen-address=127.0.0.1:{port}", "--no-collector.systemd"]
    exporter = Process(command, folder / "node_exporter.log")
    exporter.wait_until(lambda: is_listening(port))
    return exporter


def start_collectd(folder: Path, cgroups: LiveCgroups) -> Process:
    """Its plugin looks only two folders deep, so it gets a mount that puts the jobs there. It reads only their CPU."""
    config = folder / "collectd.conf"
    config.write_text(COLLECTD_CONFIG.format(folder=folder, port=free_port()))
    mount = f"mount --bind {cgroups.tops['cpuacct']}/slurm /sys/fs/cgroup/cpuacct"
    script = f"{mount} && exec {find_program('collectd', 'collectd-core')} -f -C {config}"
    return Process(["unshare", "--mount", "sh", "-c", script], folder / "collectd.log")


def scrape_each_second(port: int, seconds: int) -> None:
    start = time.monotonic()
    for second in range(1, seconds + 1):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            response.read()
        time.sleep(max(start + second - time.monotonic(), 0))


def read_samples(bench: Rig) -> list[bytes]:
    consumer = Consumer({"bootstrap.servers": bench.brokers, "group.id": bench.cluster})
    topic = f"nodetide.{bench.cluster}.samples"
    partitions = consumer.list_topics(topic, 30).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    values = [message.value() or b"" for message in consumer.consume(100_000, 2)]
    consumer.close()
    return values


def bytes_on_the_wire(bench: Rig, value: bytes, sends: int = 50) -> float:
    """Return the size of one produce request that holds only this sample, compressed as the agent does it."""
    totals: list[int] = []
    properties = producer_config(KafkaSettings(brokers=bench.brokers), "benchmark")
    statistics = {"statistics.interval.ms": 100, "stats_cb": lambda text: totals.append(json.loads(text)["tx_bytes"])}
    producer = Producer(properties | statistics)

    def send(count: int) -> int:
        for _ in range(count):
            producer.produce(f"nodetide.{bench.cluster}.rejected", value, b"node")
            producer.flush(30)
        fresh = len(totals) + 3
        wait_until(lambda: producer.poll(0.1) >= 0 and len(totals) >= fresh)
        return totals[-1]

    connected = send(1)
    return (send(sends) - connected) / sends


def measure(bench: Rig, job_count: int, processes_each: int, *, quick: bool) -> None:
    copies, warm_up_s, window_s = (1, 5, 10) if quick else (3, 25 if job_count == 64 else 6, 180)
    intervals = (1, 10) if job_count == 64 else (1,)
    port = free_port()
    with bench.jobs(job_count, processes_each) as cgroups, ExitStack() as stack:
        exporter = stack.enter_context(start_node_exporter(bench.directory, port))
        collectd = stack.enter_context(start_collectd(bench.directory, cgroups))
        agents = {
            interval: [
                stack.enter_context(bench.start_agent(cgroups, f"n{job_count}-{interval}-{copy}", interval))
                for copy in range(copies)
            ]
            for interval in intervals
        }
        everyone = [exporter, collectd, *(agent for group in agents.values() for agent in group)]
        for agent in everyone[2:]:
            agent.wait_for_output("sampling")
        scrape_each_second(port, warm_up_s)
        before = {process: process_cpu_seconds(process.pid) for process in everyone}
        scrape_each_second(port, window_s)
        cpu_ms = {process: (process_cpu_seconds(process.pid) - before[process]) * 1000 / window_s for process in before}
        memory = {process: resident_mib(process.pid) for process in everyone}

    newest = max((value for value in read_samples(bench) if b'"n%d-1-0"' % job_count in value), key=_sequence_number)
    jobs = json.loads(newest)["jobs"]
    assert len(jobs) == job_count and all(job["procs"] == processes_each and "cpus_used" in job for job in jobs), jobs
    assert _sequence_number(newest) >= window_s, "the agent's samples did not reach Kafka"

    print(f"\n{job_count} jobs, {job_count * processes_each:,} processes")
    report("node_exporter, CPU a second", [cpu_ms[exporter]], "ms")
    report("collectd, CPU a second", [cpu_ms[collectd]], "ms")
    report("agent at 1 s, CPU a second", [cpu_ms[agent] for agent in agents[1]], "ms")
    ratios = [cpu_ms[agent] / cpu_ms[exporter] for agent in agents[1]]
    report("agent / node_exporter", ratios, at_most=1 / 5 if job_count == 8 else 1 / 2)
    report("agent / collectd", [cpu_ms[agent] / cpu_ms[collectd] for agent in agents[1]])
    if 10 in agents:
        report("agent at 10 s", [cpu_ms[agent] / 10 for agent in agents[10]], "% of a core", at_most=0.15)
    report("node_exporter, resident", [memory[exporter]], "MiB")
    report("collectd, resident", [memory[collectd]], "MiB")
    report("agent, resident", [memory[agent] for agent in everyone[2:]], "MiB", at_most=40)
    report("one sample as JSON", [len(newest)], "bytes")
    compressed = bytes_on_the_wire(bench, newest)
    report("one sample compressed, with Kafka's framing", [compressed], "bytes", at_most=2000 if job_count == 8 else 0)


def _sequence_number(value: bytes) -> int:
    return int(json.loads(value)["seq"])


def main() -> None:
    quick = parse_arguments(__doc__).quick
    with rig() as bench:
        measure(bench, 8, 14, quick=quick)
        measure(bench, 64, 16, quick=quick)


if __name__ == "__main__":
    main()
