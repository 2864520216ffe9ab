"""A sink's peak memory while it catches up on an hour of large snapshots, against its peak while it keeps up."""

import itertools
import time
from collections.abc import Iterator

from confluent_kafka import Producer

from benchmarks.large_fleet import EIGHT_JOBS_A_NODE, POLL_S, fleet_messages
from benchmarks.measure import parse_arguments, report, resident_mib
from nodetide_consumers.store import Store, open_store
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.topics import SCHEDULER
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import open_directory

STEADY_SNAPSHOTS = 10


class Poller:
    """Publishes a simulated cluster's snapshots, each as soon as it is asked for."""

    def __init__(self, address: str, cluster: str, nodes: int, snapshots: int) -> None:
        create_topics(Settings(cluster=cluster, kafka=KafkaSettings(brokers=address)))
        self._topic = SCHEDULER.name(cluster)
        self._producer = Producer({"bootstrap.servers": address, "compression.type": "lz4"})
        self._parts_sent = 0
        seconds = snapshots * POLL_S
        self._messages = fleet_messages(cluster, nodes, now_ms() - seconds * 1000, seconds, queues=EIGHT_JOBS_A_NODE)

    def publish_each(self) -> Iterator[None]:
        parts = (message for message in self._messages if message.topic is SCHEDULER)
        for taken, snapshot in itertools.groupby(parts, lambda part: part.time_ms):
            age = b'"age":%.1f' % max(0, (now_ms() - taken) / 1000)
            for part in snapshot:
                self._producer.produce(self._topic, part.value.replace(b'"age":0.0', age, 1), part.key)
                self._parts_sent += 1
            self._producer.flush()
            yield

    def wait_until_stored(self, store: Store) -> None:
        sql = "SELECT COALESCE(SUM(next_offset), 0) FROM sink_positions WHERE topic = ?"
        while store.query(sql, (self._topic,))[0][0] < self._parts_sent:
            time.sleep(0.2)


def compare(name: str, url: str, address: str, nodetide: Nodetide, nodes: int, backlog: int) -> None:
    cluster = f"sim-{name.lower()}"
    poller = Poller(address, cluster, nodes, STEADY_SNAPSHOTS + backlog)
    polls = poller.publish_each()
    command = ("sink", url, "--kafka", address, "--cluster", cluster)
    with open_store(url, cluster) as store:
        sink = nodetide.start(*command)
        for _ in itertools.islice(polls, STEADY_SNAPSHOTS):
            poller.wait_until_stored(store)
        steady = resident_mib(sink.pid, "VmHWM")
        sink.stop()
        missed = sum(1 for _ in polls)
        sink = nodetide.start(*command)
        poller.wait_until_stored(store)
        behind = resident_mib(sink.pid, "VmHWM")
        sink.stop()
        running = store.query("SELECT COUNT(*) FROM runs WHERE ended IS NULL")[0][0]
    report(f"{name} sink with {running:,} running jobs: peak while it keeps up", [steady], "MiB")
    report(f"{name} sink: peak while it catches up on {missed} snapshots", [behind], "MiB")
    report(f"{name} sink: the second against the first", [behind / steady], at_most=2)


def main() -> None:
    nodes, backlog = (500, 5) if parse_arguments(__doc__).quick else (2500, 3600 // POLL_S)
    with (
        open_directory("sink") as folder,
        Postgres(folder) as postgres,
        KafkaCluster(folder, heap="1g") as kafka,
        Nodetide(folder) as nodetide,
    ):
        for name, url in ("SQLite", f"sqlite:///{folder}/history.db"), ("PostgreSQL", postgres.create_database()):
            compare(name, url, kafka.address, nodetide, nodes, backlog)


if __name__ == "__main__":
    main()
