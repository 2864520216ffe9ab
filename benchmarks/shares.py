"""Gives one real replica its true share of a fleet, by filling its consumer group with members that do nothing."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from confluent_kafka import Consumer

from nodetide_runtime.transport.kafka.config import consumer_config
from nodetide_schemas.settings import Settings
from nodetide_schemas.topics import SAMPLES, group_id


@contextmanager
def one_of(replicas: int, place: int, settings: Settings, role: str) -> Iterator[dict[str, str]]:
    """Yield the environment of the replica at `place`. That at 0 speaks for the fleet, and so has the most to do."""
    group = group_id(settings.cluster, f"{role}-{place}-of-{replicas}")

    def properties(number: int) -> dict[str, str]:
        # This assignor hands out partitions in the order of the members' names.
        return {"group.id": group, "client.id": f"replica-{number:02}", "partition.assignment.strategy": "range"}

    def keep_places(members: list[Consumer]) -> None:
        while not stop.wait(0.2):
            for member in members:
                member.consume(1000, 0)

    def stay_idle(member: Consumer, partitions: list) -> None:  # type: ignore[type-arg]
        member.assign(partitions)
        member.pause(partitions)

    stop = threading.Event()
    with ExitStack() as stack:
        members = []
        for number in set(range(replicas)) - {place}:
            config = consumer_config(settings.kafka, "benchmark", group) | properties(number)
            members.append(stack.enter_context(closing(Consumer(config | {"heartbeat.interval.ms": 500}))))
            members[-1].subscribe([SAMPLES.name(settings.cluster)], on_assign=stay_idle)
        keeper = threading.Thread(target=keep_places, args=(members,))
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(stop.set)
        while not all(member.assignment() for member in members):
            stop.wait(0.2)
        yield {
            f"NODETIDE_KAFKA_PROPERTIES_{key.upper().replace('.', '_')}": text
            for key, text in properties(place).items()
        }
