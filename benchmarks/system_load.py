"""What the whole-system benchmark puts in, and how it times what comes out."""

import multiprocessing
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from math import inf
from multiprocessing.queues import Queue
from typing import Any, NamedTuple

import orjson
from confluent_kafka import Consumer, KafkaError, Producer
from msgspec.structs import replace

from benchmarks.large_fleet import fleet_messages
from nodetide_runtime.transport.kafka.config import consumer_config, producer_config
from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.record import now_ms
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES

# A broker serves one request at a time on each connection, so one alone could not keep up.
CONNECTIONS = 8
AS_AGENTS = {"batch.num.messages": 1, "linger.ms": 0, "enable.idempotence": False}
PROBE_EVERY_MS = 400
ASK_EVERY_S = 0.1
GIVE_UP_AFTER_S = 60


def _fail(error: KafkaError | None, _: object) -> None:
    raise RuntimeError(f"the load was not delivered: {error}")


_CHECKED = {"delivery.report.only.error": True, "on_delivery": _fail}
_INTERVAL = re.compile(rb'"interval":([\d.]+)')


class Probe(NamedTuple):
    """A sample to look for."""

    node: str
    ts: int
    due_ms: int


def agent_producers(settings: Settings) -> list[Producer]:
    return [Producer(producer_config(settings.kafka, "agent", _CHECKED | AS_AGENTS)) for _ in range(CONNECTIONS)]


def publish(settings: Settings, nodes: int, probes: "Queue[Probe]", slowed: int, **options: Any) -> None:
    """Send each sample when it is due, in a request of its own, as separate agents do.

    The same messages can be sent `slowed` times more slowly. They then name intervals that are as much longer.
    """
    agents, poller = agent_producers(settings), Producer(producer_config(settings.kafka, "poll", _CHECKED))
    next_probe, start = 0, now_ms()
    for number, (time_ms, topic, key, value) in enumerate(
        fleet_messages(settings.cluster, nodes, start, inf, **options)
    ):
        due_ms = start + slowed * (time_ms - start)
        if (early_ms := due_ms - now_ms()) > 0:
            time.sleep(early_ms / 1000)
        if slowed > 1:
            value = _INTERVAL.sub(lambda found: b'"interval":%d' % (slowed * float(found[1])), value, 1)
        producer = agents[hash(key) % CONNECTIONS] if topic is SAMPLES else poller
        producer.produce(topic.name(settings.cluster), value, key)
        # The copies of a sample come together, and the remainder keeps the probes from all being of the first.
        if topic is SAMPLES and due_ms >= next_probe and number % 23 == 0:
            next_probe = due_ms + PROBE_EVERY_MS
            probes.put(Probe(key.decode(), orjson.loads(value)["ts"], due_ms))
            for each in (poller, *agents):
                each.poll(0)


def warm_up_broker(settings: Settings, requests: int) -> None:
    """A new JVM is several times slower until it has compiled itself, which on a full machine takes minutes."""
    settings = replace(settings, cluster="sim-warm-up")
    create_topics(settings)
    topic = SAMPLES.name(settings.cluster)
    producer = Producer(producer_config(settings.kafka, "agent", AS_AGENTS))
    with closing(Consumer(consumer_config(settings.kafka, "benchmark", "warm-up"))) as consumer:
        consumer.subscribe([topic])
        for number in range(requests):
            producer.produce(topic, b"warm " * 500, str(number))
            if number % 20 == 0:
                producer.flush()
                consumer.consume(1000, 0)
    producer.flush()


class Delay(NamedTuple):
    """Seconds from when a sample was due."""

    to_kafka: float
    to_api: float
    """Until the API had answered with it, or with a later one."""


class Load:
    """The fleet's process, and the delay of each probed sample."""

    def __init__(self, process: multiprocessing.process.BaseProcess) -> None:
        self.process = process
        self.timing = False
        self.delays: list[Future[Delay]] = []


@contextmanager
def running_fleet(settings: Settings, nodes: int, server: str, slowed: int = 1, **options: Any) -> Iterator[Load]:
    """Probes start on the fleet's clock and not when the last has ended, so a stall counts for all that it delays."""
    context = multiprocessing.get_context("spawn")
    probes = context.Queue()
    load = Load(context.Process(target=publish, args=(settings, nodes, probes, slowed), kwargs=options, daemon=True))
    with ThreadPoolExecutor(64) as watchers:

        def hand_out() -> None:
            while True:
                probe = probes.get()
                if load.timing:
                    load.delays.append(watchers.submit(delay_of, probe, server))

        load.process.start()
        threading.Thread(target=hand_out, daemon=True).start()
        try:
            yield load
        finally:
            load.timing = False
            load.process.kill()


def delay_of(probe: Probe, server: str) -> Delay:
    while True:
        time.sleep(ASK_EVERY_S)
        with closing(HTTPConnection(server, timeout=GIVE_UP_AFTER_S)) as api:
            api.request("GET", f"/api/v1/nodes/{probe.node}")
            shown = orjson.loads(api.getresponse().read())
        delay = (now_ms() - probe.due_ms) / 1000
        if delay > GIVE_UP_AFTER_S:
            return Delay(delay, delay)
        if (later_by := shown.get("sample", {}).get("ts", 0) - probe.ts) >= 0:
            return Delay((shown["node"]["sampled"] - later_by - probe.due_ms) / 1000, delay)
